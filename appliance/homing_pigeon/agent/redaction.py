"""The redactor for what the agent keeps or sends away: facts, search queries and traces."""

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.disclosure.redaction import Redactor

# People tell an assistant secrets in sentences, which the patterns for a program's output do not cover.
_NAME = r"\b(?:pass ?(?:word|phrase|code)|(?:api|access|secret|licen[cs]e) (?:key|token)|(?:door|alarm|recovery) code)"
_IS = r"(?: (?:for|of|to|on|at) [^\n,;?]{1,40}?)?(?: is| was|'s):?"
_IN_A_SENTENCE = (
    ("password", rf"(?i){_NAME}{_IS} [^\n]+?(?:\. |$)"),
    # These words are also used in other ways, so the value must have a digit and four characters.
    ("password", rf"(?i)(?:(?:{_NAME}|\bpin):?(?: to)?|\b(?:pin|token|secret){_IS}) (?:\S{{3,}}\d\S*|\S*\d\S{{3,}})"),
    ("card_number", r"\b[2-6]\d{3}(?:[ -]\d{4}){3}\b"),
)


def agent_redactor(home: AgentHome) -> Redactor:
    """It finds all that the box's redactor does, the agent's own keys, and sentences such as "my PIN is 1234"."""
    # A header's value, such as "Bearer abc", is also secret without its first words.
    endings = {secret.replace("=", " ").split()[-1] for secret in home.secrets if " " in secret.strip("= ")}
    own = home.secrets | {ending for ending in endings if len(ending) >= 16}
    return Redactor((*home.sender.redact_patterns_extra.items(), *_IN_A_SENTENCE), own)
