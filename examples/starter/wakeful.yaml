fleet: starter

# With a model, the `writer` agent writes the prose. WAKEFUL_MODEL names one too.
# model: anthropic:claude-sonnet-5-5
