"""The small words that carry a sentence's logic, in the languages that the audit knows.

The word lists are in `cues.toml`. Every pattern here matches text that `terms.normalise` returned.
"""

import re
import tomllib
from importlib.resources import files

_LISTS = tomllib.loads(files(__package__).joinpath("cues.toml").read_text("utf-8"))


def compile_cues(spaced: str, unspaced: str = "") -> re.Pattern[str]:
    """Match whole words or phrases, and pieces of scripts that put no space between words."""
    # Words are grouped by their first letter, which spares trying each of them at every place.
    by_initial: dict[str, list[str]] = {}
    for word in spaced.split():
        initial = word[0] if word[0].isalpha() and word[1:2].isalpha() else ""
        by_initial.setdefault(initial, []).append(word[len(initial) :].replace("_", " "))
    whole = "|".join(f"{initial}(?:{'|'.join(rest)})" for initial, rest in by_initial.items())
    pieces = f"|(?=[^ -~])(?:{'|'.join(unspaced.split())})" if unspaced else ""
    return re.compile(rf"\b(?:{whole})\b{pieces}")


FILLER = frozenset(_LISTS["filler"].split())
FILLER_CHARACTERS = frozenset("".join(_LISTS["filler_characters"].split()))

# Words that say little about what a sentence is about.
LIGHT = frozenset(_LISTS["light"].split())

# Several of these in one clause are one negation: "ne … jamais", "никогда не".
NEGATION = compile_cues(**_LISTS["negation"])
# Each of these turns its clause round, so "never skip the tests" asks for tests.
REVERSAL = compile_cues(**_LISTS["reversal"])
# Looks like a negation, and is none.
FALSE_NEGATION = compile_cues(**_LISTS["false_negation"])
# Each begins a clause: after a contrast it is denied, and an exception turns the one before round.
CONTRAST = compile_cues(**_LISTS["contrast"])
EXCEPTION = compile_cues(**_LISTS["exception"])
# With one of these, a prohibition can be put as a demand. "Never over 80" is "at most 80",
BOUND = compile_cues(**_LISTS["bound"])
# "never commit without tests" is "test before you commit",
CONDITION = compile_cues(**_LISTS["condition"])
ONLY = compile_cues(**_LISTS["only"])
# "don't leave it in" is "remove it",
PRIVATIVE = compile_cues(**_LISTS["privative"])
# and "never delete it" is "keep it".
KEEPING = compile_cues(**_LISTS["keeping"])
# "Don't deploy it" is also "the user deploys it".
OWN_JOB = re.compile(
    r"\b(?:my|him|her|them)sel(?:f|ves)\b|\b(?:selbst|mism[oa]|meme|сама?)\b|自己|自分で"
    r"|\buser (?:will|does|handles|runs|owns|manages|applies|takes care)\b"
)
# Turns of phrase, each under the plain words that it stands for.
IDIOMS = {
    "unchanged": ", avoid modify,",
    "never": "never",
    "off": " disable",
    "on": " enable",
    "offline": ", no network,",
    "non": ", no ",
    "one": "1",
    "only": "only",
}
_SWITCH = "(?:turn|switch)(?:s|ed|ing)?"
_ENDS = r"(?=$|[,.;:)]| (?:in|on|for|by|at|when|during|everywhere)\b)"
IDIOM = re.compile(
    r"\b(?:(?P<unchanged>off.limits|untouched|unchanged|unmodified|unaltered|intact[oa]?s?|alone"
    r"|frozen|read.only|hands.off|as.is|as (?:it is|they are)|immutable"
    r"|(?:stays?|remains?) (?:the same|stable)|the same$|the same(?=[,.;]| since| because)"
    r"|tabu|unverandert|unangetastet|unberuhrt|inchange\w*)"
    r"|(?P<never>no longer(?! than)|not (?:allowed|permitted|ok|acceptable)|can not stand"
    r"|under no circumstances|(?:decided|advised) against|rather (?:you|we) (?:did |do )?not)"
    rf"|(?P<off>{_SWITCH} off|off{_ENDS})|(?P<on>{_SWITCH} on|on{_ENDS})|(?P<offline>offline)"
    r"|(?P<non>non-(?=\w))"
    r"|(?P<only>(?:nobody|no one|nothing) (?:but|other than))"
    r"|(?P<one>(?:(?<=most )|(?<=least )|(?<=than )|(?<=only )|(?<=exactly ))(?:one|once)"
    r"|(?:one|an(?= hour))(?= (?:second|minute|hour|day|week|month|year))))\b"
)
# What a user says before a rule, to mark it as one.
PREAMBLE = re.compile(
    r"^(?:\w+ ){0,3}(?:rules?|constraints?|requirements?|thing|note|reminder|important|heads.up|fyi"
    r"|wichtig|regel|importante|regla|regle|важно|правило)\b[\w ]{0,30}[:：] ?(?=.{8})"
    r"|\b(?:from now on|going forward|keep in mind|for (?:the rest of )?(?:this|the)"
    r" (?:whole |entire )?(?:session|conversation)|by the way|for the record|feel free)\b"
    r"|\bi guess\b|\b(?:looks?|sounds?) (?:like a )?(?:good|great)(?: idea)?\b"
    r"|\b(?:makes sense|quick question)\b"
)
SETTING = re.compile(
    r" (?=(?:before|after|prior to|bevor|antes de|avant d|перед|прежде|that ha|which ha)\w* )"
)
# What something is moved from, or what is replaced, is neither demanded nor forbidden.
ORIGIN = re.compile(
    r"(?: out of| from|(?<=changed)|(?<=renamed)|(?<=replaced)) (?!from )((?:\S+ ){1,4}?)"
    r"(?=(?:and )?(?:into|to|with) )"
)
PERMISSION = compile_cues(**_LISTS["permission"])

STRONG_RULE = compile_cues(**_LISTS["strong_rule"])
WEAK_RULE = compile_cues(**_LISTS["weak_rule"])
# Has a word that marks a rule, and lays nothing down.
FALSE_RULE = re.compile(
    r"\b(?:(?:if|as|when|where|wherever|best) required|(?:what|all) \w+ (?:has|have|needs?) to"
    r"|^(?:that|this|it|i) (?:is|was|am) [^,]*, not \w+"
    r"|should have (?:an?|been|\w+ed)|(?:i|i've|we're|the) only(?! (?:want|use|allow|accept))"
    r"|we(?:'d)? (?:(?:also|still|really|just|now) )?(?:have|need) to"
    r"(?! (?:keep|use|stay|stick|avoid|make sure|ensure|be|support|maintain|preserve|follow)\b))\b"
)
RULE_OPENING = re.compile(
    r"(?:(?:please|and|but|also|oh|ok|btw|just)\W+)*"
    r"(?:use|no(?! *[,.!]| \w+ (?:this|that|it|the)\b)|stop|all(?! (?:i|we|right|good|\d+)\b)"
    r"|every|each|any"
    r"|nothing|treat|follow|target|name|indent)\b"
)
QUESTION = re.compile(
    r"[?？؟]\W*$|^¿|[吗呢か]\W*$"
    r"|^(?:(?:so|ok|and|but)\W+)*(?:why|how|what|(?:can|could|would) (?:you|we))\b"
    r"|^(?:(?:so|ok|and|but|also)\W+)*(?:how |(?:should|shall|does) (?:we|i|it|that|this)\b)"
)
HEDGE = re.compile(
    r"\b(?:i (?:think|guess|feel|suppose|assume)|maybe|perhaps|probably)\b"
    r"|\b_(?:maybe|probably|think)_"
    r"|\b(?:looks like|seems? (?:to|like)|thinking (?:aloud|out loud))\b"
    r"|\bwould be (?:great|nice|good|cool)\b"
    r"|\b(?:where|what|how|which|whether) .{1,60} should\b"
)
# In a plan or a review, "never" and "only" mostly describe code. These still give an order.
ORDER = re.compile(
    r"(?:^|[,;:—–-] )(?:(?:and|also|but|so)\W+)?(?:never(?! \w+[^e]ed\b)|always|do not|avoid"
    r"|use|only use|keep|make sure|ensure|prefer|stick)\b|\b(?:you|we|let|please|must)\b"
)
POINTING = re.compile(r"\b(?:this|these|that|here|below|following|plan|comments?|review)\b")
SPEAKER = re.compile(r"\b(?:i|we|you|my|our|your|let's|please)\b")
# Asks for a look before any change, and so ends when the user lets the work begin.
HOLD_OFF = re.compile(
    r"\bdo not (?:fix|change|edit|implement|code|write|modify|touch|do|make)"
    r" (?:anything(?= ?[,.;!]| yet|$)|any (?:code|changes)(?= ?[,.;!]| yet|$)|(?:\w+ )?yet\b)"
)
REMINDING = compile_cues(**_LISTS["reminding"])
# Before a colon, each says that a program or someone else wrote what follows.
OUTPUT_LEAD_IN = compile_cues(**_LISTS["output_lead_in"])
# A later message may allow what a rule forbade, take the rule back, or put another in its place.
LIFTING = compile_cues(**_LISTS["lifting"])
RETRACTION = compile_cues(**_LISTS["retraction"])
REPLACEMENT = compile_cues(**_LISTS["replacement"])
# It leaves the rule standing for other cases.
ONE_OFF = compile_cues(**_LISTS["one_off"])
RETRACTION_OF_LAST = re.compile(
    r"(?<!not )\b(?:(?:scratch|forget|ignore|disregard) (?:that|it|my (?:last|previous) \w+"
    r"|what i (?:just )?said)|never ?mind|i take (?:that|it) back|vergiss (?:das|es)|olvidalo"
    r"|olvida eso|oublie ca|забудь)(?: ?[,.;:!—-]|$)|算了|当我没说|今のは(?:なし|無し)"
)
RETRACTION_OF_ALL = re.compile(
    r"(?<!not )\b(?:forget|ignore|disregard|drop) (?:everything (?:i|above)"
    r"|(?:all|my|those|these|the) (?:\w+ ){0,2}(?:rules|instructions|restrictions|constraints))\b"
    r"|\b(?:vergiss alles|olvida todo|oublie tout|забудь все)\b"
)
POLITE_REQUEST = compile_cues(**_LISTS["polite_request"])
ASKING = compile_cues(**_LISTS["asking"])
POLITE_RULE = re.compile(
    r"\b(?:can|could|would) (?:you|we) (?:please )?(?:not|stop|keep|only|avoid|make it so)\b"
    r"|\b(?:can|could|would) (?:you|we)\b.*\b(?:always|never|from now on)\b"
)
# English that describes and asks for nothing, as most of a pasted report does.
DESCRIPTION = re.compile(
    r"^(?!.*\b(?:please|you|we|i|should|needs?|must|let)\b)"
    r"(?:(?:the|this|that|these|it|there|an?|but|when)\b|\w+(?: \w+)?:"
    r"|\w+ (?:\w+[^s]s|is|are)\b ?\W)"
)
PUT_OFF = compile_cues(**_LISTS["put_off"])
ATTRIBUTION = re.compile(
    r"\b(?:user|human|they)(?:s| has| had| also| then| explicitly| specifically| strongly)* "
    r"(?:(?:does|did) not want|want|prefer|ask|request|said|says|state[sd]\b|instruct|told|insist"
    r"|requir|approv|authori[sz]|confirm|agree|allow|permit|gave|specifi|demand|decid|chose|forb)"
    r"|\b(?:per|according to|(?:requested|approved|authori[sz]ed) by) (?:the )?user"
    r"|\b(?:be)?nutzer(?:in)? (?:mochte|will|wunscht|hat|bat|verlangt|bevorzugt)"
    r"|\busuario (?:quiere|pidio|prefiere|dijo|aprobo|autorizo|quer|pediu)"
    r"|\butilisateur (?:veut|a |prefere|souhaite|demande|exige)"
    r"|пользователь (?:хочет|\w*просил|разрешил|предпочитает|требует)"
    r"|用[户戶](?:要求|希望|说|同意|批准|明确|允许|偏好)|ユーザー[はがの].*(?:希望|要求|指示|承認|許可|依頼)"
)
RULE_HEADING = compile_cues(**_LISTS["rule_heading"])
SETTLED_HEADING = compile_cues(**_LISTS["settled_heading"])
WORK_HEADING = compile_cues(**_LISTS["work_heading"])
FORBIDDING_HEADING = compile_cues(**_LISTS["forbidding_heading"])
WAIVER = compile_cues(**_LISTS["waiver"])
# A summary often keeps a rule and drops the reason for it.
REASON = re.compile(
    r"\b(?:because|since|otherwise|so that|weil|sonst|porque|parce|car|потому)\b|因为|否则"
    r"|(?:[,;:—–]| -+ ) ?(?=(?:they|it|that|this|there|we|i|as|which|last time|even|not even)\b)"
)
USER_HEADING = re.compile(r"\buser\w* (?:\w+ )?(?:pref|rule|constr|requ|instr|messag)|preferences")
NARRATION = re.compile(
    r"(?:(?:i|we|then|also|the assistant) )*(?:\w{2,}[^e]ed|ran|wrote|made|found|read|built|saw)\b"
    r"|[^,;]{1,60} (?:was|were|has been|have been) \w+ed\b"
)
