"""With no model, commits are grouped by the first word of their subjects."""

import re

HEADINGS = {
    "Added": r"add(s|ed)?|feat|introduce[sd]?|new",
    "Fixed": r"fix(es|ed)?|mend(s|ed)?|repair(s|ed)?",
    "Removed": r"remove[sd]?|delete[sd]?|drop(s|ped)?",
    "Documentation": r"docs?|document(s|ed)?",
}
OTHERWISE = "Changed"


def group(commits: list[str]) -> str:
    sections: dict[str, list[str]] = {heading: [] for heading in (*HEADINGS, OTHERWISE)}
    for commit in commits:
        id_, _, subject = commit.partition(" ")
        sections[heading_for(subject)].append(f"- {subject or '(no subject)'} ({id_})\n")
    return "\n".join(f"### {name}\n\n{''.join(lines)}" for name, lines in sections.items() if lines)


def heading_for(subject: str) -> str:
    for heading, words in HEADINGS.items():
        if re.match(rf"({words})\b", subject, re.IGNORECASE):
            return heading
    return OTHERWISE
