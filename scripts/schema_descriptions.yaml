# What an editor says of each key, by the model that declares it. After a change here or in a model,
# run scripts/write_schemas.py.

# Agent files
Agent:
  description: What the agent is for.
  model: PROVIDER:MODEL, such as ollama:qwen3, or script:FILE. By default the project's model.
  fallback: Models to try, in order, when the first fails.
  settings: Passed to the model. A provider's own settings, such as openai_reasoning_effort, go here too.
  workflow: The @workflow function that runs in place of a model.
  tools: The tools that it may call. Those of an MCP server are SERVER.TOOL or SERVER.*.
  delegates: Agents that it may hand work to.
  triggers: What wakes it. Each has a name, and one of cron, every, at, webhook, event and after.
  policy: Which calls wait for approval, and which are refused.
  credentials: The credentials of wakeful.yaml that its tools may use.
  sandbox: The least isolation for run_python, shell and http, with their limits and hosts.
  memory: The scopes that it reads and writes, and what it loads and saves unasked.
  budget: What one run may spend, and the agent in a UTC day.
  context: The size of the model's window, and how it is kept.
  skills: The project's skills that it may load. By default all of them.
  output: A JSON Schema, or its file, that the final answer must fit.
  done_when: Gates that must pass before a run succeeds.
  after_call: For each tool, gates that must pass after a call of it.
  checklist: Tasks to work through, each with its gates.
  plan: Whether the model must commit checklist entries of its own before it acts.
  max_gate_failures: How often a gate may fail before the run does.
  drift: When a run that makes no progress is warned and stopped. With false, never.
  reflect: Whether it proposes a procedure after repeated failures.
  deliver: The targets that get each result, such as "slack:#reviews" or "file:PATH".
  on_failure: Where its alerts go. By default where the project's go.
  labels: Only a worker that has all of these labels takes its work.
  concurrency: How many of its runs may be at work at once, across all workers.
  priority: When room is short, the higher goes first.
  max_wakeups: How many wake-ups of its own it may have pending, for each user.
  renamed_from: The agent's earlier name, or a list of them. Its sessions, open runs, triggers, wake-ups, grants and memory go with it.
CommonSettings:
  max_tokens: The longest reply.
  temperature: How much replies vary.
  top_p: Sample only from the likeliest tokens that make up this share.
  top_k: Sample only from this many of the likeliest tokens.
  seed: A seed for sampling, where the provider takes one.
  presence_penalty: Discourages tokens that have appeared at all.
  frequency_penalty: Discourages tokens by how often they have appeared.
  logit_bias: A bias for each token's id.
  stop_sequences: Texts that end a reply.
  parallel_tool_calls: Whether one reply may have several calls.
  thinking: Whether, or how hard, the model thinks before it replies.
  thinking_summary: Whether to ask for a summary of its thinking.
  cache: Prompt caching, which is on by default, or how long it lasts.
  service_tier: The provider's class of service.
  timeout: The HTTP client's time limit.
  request_timeout: How long the whole reply may take.
  first_event_timeout: How long the first output may take.
  extra_headers: Headers that are sent as they are.
  extra_body: Fields of the request that are sent as they are.
TriggerSpec:
  name: Unique within the agent.
  cron: Five fields in quotes, such as "0 9 * * MON-FRI", or a nickname such as "@daily".
  every: A duration of at least 1s. It fires at its multiples since 1970 in UTC.
  at: One time, such as 2027-01-31 09:00.
  webhook: The kind of sender. It posts to /hooks/AGENT/NAME.
  event: A topic, such as run/AGENT, memory/SCOPE, self/AGENT, chat/CHANNEL:ROOM or one of your own.
  after: Agents, or triggers as AGENT:NAME, that must all succeed for the same slot.
  timezone: An IANA name such as Europe/Berlin, for cron and for an at with no offset.
  missed: Which fires of a clock to make up after an outage.
  grace: How late a clock's fire may be.
  jitter: Every fire of a clock is put off by one fixed part of this duration.
  secret: The name of the credential that verifies a webhook's requests.
  filter: CEL. An event fires the trigger only if this is true.
  dedupe: A template such as "{{ event.id }}". The trigger fires once for each value.
  debounce: A burst of events fires once, when it has been quiet for this long.
  deadline: With after, how long the first success waits for the others.
  when: A condition that a tool answers, with no model.
  overlap: What to do while the last fire still runs.
  session: A template for the session's key, or new for one session a fire. By default main, or the user's own for a payload that a user caused.
  message: A template for the text that the agent receives.
  timeout: A run that is still open this long after its fire fails.
  pause_after: How many failed runs or checks in a row make it pause itself, or never. It tries again after 1 to 6 hours.
  expect_success_within: This long with no successful run raises an alert.
When:
  tool: A tool that only reads. With neither if nor changed, any answer but empty or false holds.
  args: The tool's arguments.
  if: CEL over value, previous and event.
  changed: Hold only when the answer differs from the one last acted on.
  backoff: While it does not hold, ask less and less often, up to this long apart.
PolicySpec:
  ask: Calls that wait for approval. Each is a tool's name or a rule.
  deny: Calls that are refused. Each is a tool's name or a rule.
  granted: Tools that it may call only while a grant covers the call.
  tainted: What becomes of calls after a run has read untrusted content. With actions, a person is asked before a model's Python and MCP calls that are not read, and before sandbox calls that carry a credential. With ask or deny, the rule covers every call that is not read, a workflow's too. Give allow for no rule, or the tools to allow.
  via: The targets for its questions and requests for approval.
  sequence: For each state from "start" on, the tools allowed in it and the state that each leads to.
TaintExemptions:
  allow: The tools that a tainted model may call without approval.
Rule:
  tool: A tool's name, or SERVER.* for all of an MCP server's.
  if: CEL over args, user and the like. The rule applies only where it holds.
Asking:
  expires: When an unanswered call is denied.
  approvers: Who may decide. By default anyone.
  self_approval: Whether the run's own user may approve.
  escalate: Raises an alert when no answer comes.
  via: The targets that get the request.
Escalation:
  after: How long to wait for an answer first.
  to: Who may then decide too.
SandboxSpec:
  tier: The least isolation that is accepted.
  time: How long one call may run.
  memory: How much memory it may use.
  processes: How many processes and threads it may have.
  output: How much it may print.
  disk: How much its files may take up.
  network: The hosts that it may reach. By default none.
AgentSandbox:
  repository: A git repository to clone into the workspace. A folder, or an http or https URL.
  branch: The repository's branch.
Allowed:
  host: Such as example.com, "*.example.com" or 10.0.0.5:8080. With no port, 80 and 443.
  credential: A credential that is added to requests, outside the sandbox.
  header: The header that carries the credential.
  value: The header's value, with {credential} in it.
  user: Send HTTP Basic under this name, with the credential as the password.
  plaintext: Lets the credential travel to another machine over plain HTTP.
MemorySpec:
  read: Scopes such as fleet, team/NAME or "user/{{ user }}". It always has its session's.
  write: The scopes that it may write. The first is where remember writes by default.
  blocks: By name, texts that the model has in every run.
  auto_load: Show relevant facts when a run starts.
  auto_save: Keep an episode of each run that succeeds.
  extract: Have a model pick lasting facts from each input.
  stale: Whether a call is held when a fact that the run read has changed since.
  max_holds: After this many holds in one run, calls go through and raise an alert.
Block:
  text: The text, or its default if it is stored.
  scope: The scope whose fact with the key block:NAME is the text.
  writable: Whether the agent may change it with edit_block.
  max_tokens: How long it may be.
AutoLoad:
  max_tokens: How much is shown.
Extract:
  model: The model that picks facts. By default the agent's.
  consolidate: Whether it may also add summaries and flag conflicts.
DayBudget:
  steps_per_day: How many replies models may give in a UTC day.
  tokens_per_day: How many tokens may be used in a UTC day.
  usd_per_day: How many dollars may be spent in a UTC day.
  active_per_day: How long runs may be at work in a UTC day.
  on_spent: By default a run's spent budget fails it, and a day's parks it.
BudgetSpec:
  max_steps: How many replies models may give in one run. For a model agent, 100 by default.
  max_tokens: How many tokens one run may use, with its children.
  max_usd: How many dollars one run may spend, with its children.
  max_active: How long one run may be at work, with its children.
  wakeups_per_day: How many of its own wake-ups may start a run in a UTC day, for each user. Later ones wait.
ContextSpec:
  max_tokens: The most that a request may hold. Leave the model room for its reply.
  history: Whether the model sees the session's earlier runs, only the recent ones and a summary, or starts each run afresh. By default recent for a clock's run where no person writes, or else session.
  compact_at: The share of max_tokens above which the view is compacted.
  reset_after: After this many compactions, the next is a reset.
  summary_model: The model that writes summaries. By default the agent's.
  max_result_tokens: A longer result is shown as a handle with a preview.
  sections: A budget in tokens for any section of the window.
PlannedGate:
  artifact: Look at this artifact, which the run must have written.
  tool: Look at what this tool answers now. It may only read.
  args: The tool's arguments.
  status: The value, or its status_code or status field, is one of these numbers.
  schema: The value fits this JSON Schema, given in place or as a file.
  xml: The value is well-formed XML.
  if: This CEL is true, over value, before and args.
  changed: The tool's answer differs from what it was before the work, or with false does not.
Gate:
  function: This tool, which may only read, returns true for the value.
  command: This command exits with 0 in the sandbox.
  classifier: A classifier scores the value on the right side of a threshold.
  timeout: How long the command may take.
  categories: A model sorts the run into a category that passes.
Classifier:
  model: A folder, or OWNER/NAME on Hugging Face, with an ONNX model.
  label: One of the model's labels.
  threshold: The score that the label must reach.
  reject: The label must stay under the threshold instead.
Categories:
  pass: The categories that pass.
  fail: The categories that fail.
  model: The model that sorts. By default the agent's.
Entry:
  task: What is to be done.
  gates: What must pass when the model claims that it is done.
DriftSpec:
  warn_after: After this many steps in a row with nothing new, the model is warned.
  stop_after: After this many, the run is stopped.
ReflectSpec:
  after: How many runs with repeated gate failures or drift start a proposal.
  within: How recent those runs must be.
  model: The model that proposes. By default the agent's.
  max_tokens: The longest procedure.
  expires: How long a proposal waits for a decision.
OnFailure:
  deliver: The targets that get each alert, such as "slack:#ops".

# wakeful.yaml
Settings:
  fleet: The fleet's name, by default the folder's. Fleets that share a database are told apart by it.
  model: The model of each agent that has neither model nor workflow. WAKEFUL_MODEL overrides it.
  credentials: By name, where each secret is kept. The value itself is never written here.
  limits: What the whole fleet may run at once, and spend in a UTC day.
  prices: By PROVIDER:MODEL, dollars for a million tokens.
  retention: What `wakeful prune` keeps.
  memory: Rules for scopes, and the model that search uses.
  mcp: For each server of .mcp.json, its trust, credentials, sandbox and times.
  url: The server's public address. With it, messages link to the console.
  channels: Slack, Telegram and outgoing webhooks, by name.
  users: For each person, their id in each chat channel.
  on_failure: Where the fleet's alerts go, and those of agents that name no place.
Credential:
  env: The environment variable that holds it.
  file: The file that holds it, from the project's folder.
  command: A shell command that prints it.
  allow_short: Use the value even if it has under 8 characters, and so cannot always be redacted.
Limits:
  concurrency: How many runs of the fleet may be at work at once, across all workers.
PriceSpec:
  input: For input.
  output: For output.
  cache_read: For input that is read from a cache. By default as other input.
  cache_write: For input that is written to a cache. By default as other input.
Retention:
  history: Nothing newer than this is pruned. At least 1m.
  idle_sessions: A session that has been idle this long loses its conversation and workspace too.
  keys: How long an idempotency key or a delivery's id still turns away a repeat.
MemorySettings:
  embeddings: Whether search uses embeddings, or their model as OWNER/NAME, ./FOLDER or PROVIDER:MODEL.
  scopes: Rules for a scope, for a family such as user/*, or for "*".
ScopeRules:
  owners: Whose writes have an owner's trust, as agent/NAME or user/NAME.
  conflicts: How two writes of one key that disagree are settled.
  quarantine: Tainted facts wait for a person.
  confine: If true, what a run writes to other shared scopes after reading this one waits for a person. If false, it does not need this scope even if that is a user's.
  expire_after: The life of a fact that gives none.
  max_facts: A write beyond this many facts evicts others.
Options:
  trust_hints: Believe the server's readOnlyHint and idempotentHint, for tools that effects leaves out.
  trust_output: Its results do not taint a run.
  effects: For each tool or "*", whether it may be repeated. By default once.
  credentials: For each variable, the credential that gives its value.
  oauth: Whether a person signs in to this server, with `wakeful login`.
  sandbox: Where a stdio server runs. By default a container with no network.
  read: Files and folders that it may read.
  workspace: The one folder that it may write.
  idle: How long it is kept after its last call.
  timeout: How long one call may take, with the server's start.
OAuth:
  scopes: The OAuth scopes to ask for. By default those that the server suggests.
ChannelSpec:
  type: Needed unless the channel's name is its type.
  token: The credential with the bot's token.
  app_token: The credential with Slack's app-level token, for Socket Mode.
  signing_secret: The credential with Slack's signing secret, for the Events API.
  api_url: Another address for the service's API.
  agent: Who answers direct messages and mentions.
  talk: The users whose messages are taken, or everyone. By default nobody.
  approve: The users who may decide approvals here. By default nobody.
  url: Where a webhook channel posts.
  secret: The credential with a webhook channel's whsec_ key.

# Scripts
Step:
  when: CEL over message. The step is played only if it is true.
  say: The reply's text. With no call, it is the final answer.
  call: A tool to call.
  args: The call's arguments. Text is read as JSON.
  calls: Calls to make in parallel.
  error: Fail in this way instead of replying.
  retry_after: The wait that the error asks for.
  for: Whether it answers a turn, a compaction or a gate with categories.
  repeat: How many model calls it answers.
Call:
  call: A tool to call.
  args: The call's arguments. Text is read as JSON.

# Files of facts
Fact:
  needs: The other scopes that a reader must have, and @NAME if it must act for that user.
  text: What the fact says.
  key: Names something that has one value at a time.
  value: Any JSON. With no text, the text is this value's JSON.
  scope: Such as fleet or team/NAME. By default the one that is imported into.
  kind: By default semantic.
  valid_from: The time from which it holds, such as 2027-01-31.
  valid_until: The time at which it ceases to hold.
  expires: How long it is kept, such as 30d, or the time at which it expires.
  trust: How far it is trusted when facts disagree.
  user: Who wrote it.
  author: The agent or person that wrote it. By default its user.
  at: When it was recorded. By default the time of the import.
  status: With quarantined, it is kept from readers until it is released. The others change nothing.
  id: A name by which other facts of this file refer to it.
  disputed_with: The ids of the other sides of its dispute.
  shared_from: The id of the fact that it is a shared copy of.
