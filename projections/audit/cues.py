"""The small words that carry a sentence's logic, in the languages that the audit knows.

All are written as `words.fold` leaves them: in lower case and without accents.
"""

import re


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def compile_cues(spaced: str, unspaced: str = "") -> re.Pattern[str]:
    """Whole words or phrases, and pieces of the scripts that put no space between words."""
    # Words are grouped by their first letter, which spares trying each of them at every place.
    by_initial: dict[str, list[str]] = {}
    for word in spaced.split():
        initial = word[0] if word[0].isalpha() and word[1:2].isalpha() else ""
        by_initial.setdefault(initial, []).append(word[len(initial) :].replace("_", " "))
    whole = "|".join(f"{initial}(?:{'|'.join(rest)})" for initial, rest in by_initial.items())
    pieces = f"|(?=[^ -~])(?:{'|'.join(unspaced.split())})" if unspaced else ""
    return re.compile(rf"\b(?:{whole})\b{pieces}")


FILLER = _split_words("""
a an the this that these those it its i me my we us our you your he she they them their there here
is are was were be been being am do does did done doing have has had having will would shall should
can could may might must need needs needed to of in on at by for with from into onto as about via
and or but so if then than when whenever while where which what who whose why how also too just
very really quite please pls thanks thank ok okay alright yes yeah yep sure hey hi hello well btw
let lets now again still already ever any some each every all both either such own same other else
thing things stuff something anything everything anywhere way bit lot kind sort like maybe perhaps
probably actually basically think feel feels seem seems suppose mean want wants wanted wish
user users s t d ll re ve m etc eg ie imo imho iiuc fyi up out over one ones get got go going gonna
good great nice cool fine right oh ah hm hmm wait remember note important rule rules always make
sure because since though however anyway possible possibly time times per case circumstances matter
whatever yourself myself even assistant someone anyone anybody everyone throughout everywhere around
whether given among honestly generally usually definitely
said says told requested instructed stated explicitly mentioned continue proceed ahead perfect
der die das den dem des ein eine einen einem einer eines ich du wir sie es ihr mir mich uns dich
ist sind war sein wird werden wurde hat haben habe soll sollen sollst sollte muss mussen musst darf
durfen kann kannst konnen und oder aber wenn dass zu zum zur im ins am an auf aus bei mit nach von
vom fur uber um als wie auch noch bitte immer stets alle allen jede jeder jedem jeden diese dieser
diesem dieses nutzer benutzer mochte ja danke mal doch dann denn sich
el la los las un una unos unas lo le les de del al en con por para que y o u e se su sus mi mis tu
tus es son esta este esto estos estas estan ser debe deben debes hay favor siempre todo todos toda
todas cada como cuando si usuario quiere quiero pidio gracias puedes tiene tienen ha
l une du au aux et ou dans sur pour par avec ce cette ces il elle ils je nous vous est sont etre
doit doivent faut qu qui c j toujours tout tous toute toutes chaque utilisateur veut merci plait
oui mon ma mes ton ta tes votre notre
os um uma da dos das na nas nos em ao com sempre deve devem voce sao pelo pela
gli di della dei delle nel nella che sono devono utente ogni tutti
het een van voor zijn moet moeten altijd
и в во на с со к по за из от до для о об у а но что как это этот эти я ты мы вы он она они все
всех всегда пожалуиста должен должна должны должно нужно надо быть есть пользователь просил при
же бы ли или его их каждыи каждом да спасибо
""")
FILLER_CHARACTERS = frozenset(
    "的了是在我你他她它们們这這那个個把被请請要都也就和与與或及对對给給吗嗎呢吧啊会會能可以应應该該须須必"
    "一些所有任何得地中里裡上时時为為而且并並将將来來去用户戶务務每总總始终終永远遠千万绝絕私全常下事"
)

# Words that say little about what a sentence is about.
LIGHT = _split_words("""
use using used keep add run put take give look see try work set call file files code project repo
new old more less first next last change changes start stay remain leave write written under
within only before after direct directly instead current existing able check help know
require required requires mandatory allowed permitted against
""")

# Several of these in one clause are one negation: "ne … jamais", "никогда не".
NEGATION = compile_cues(
    """not no never none nothing nobody neither nor cannot dont doesnt didnt cant wont shouldnt
    mustnt isnt arent nicht nie niemals kein(?:e[mnrs]?)? nichts keinesfalls nunca jamas
    ningun[ao]? nada ni ne pas jamais aucune? rien nao nenhuma? non(?!-) mai nessun[ao]? niet
    nooit geen inte aldrig ikke nigdy nikdy soha nikoli koskaan asla jangan
    tidak khong не нет нельзя никогда ни никаких
    ніколи لا ليس لن אל לא אין नहीं मत""",
    "不(?![同过過断斷错錯仅僅管论論]) 没 沒"
    " (?<![区特分识级类个性告])[别別](?![的人名]) 勿 无需 无须"
    " 無需 ない ません"
    " ず(?=[、に]) るな(?![らど]) 않\\w* (?<=지.)[마말]\\w* 안.[돼된됩]\\w* 없\\w* ไม่ อย่า(?!ง)",
)
# Each of these turns its clause round, so "never skip the tests" asks for tests.
REVERSAL = compile_cues(
    r"""avoid\w* forbid\w* prohibit\w* bann?(?:ed|s)? disallow\w* refrain\w*
    stop(?=_(?!and|or|if|when|after|at|the)) skip\w* omit\w* optional unnecessary forget
    (?:left|leaves?|is|are)_out(?!_of) exclu[iy]?d\w* exclue?s? ausgeschlossen исключен[аоы]?
    out_of(?!_date) (?:away|clear|free)_(?:from|of) dislikes? hide hates? ruled?_out
    rejects? rejected refus(?:es?|ed) paused suspended outofscope
    interdiction proscri\w* zakaz\w* zabronion\w* yasak\w* dilarang verbot\w* untersagt vermeid\w*
    vergiss prohibid[oa]s? evit\w* olvides interdit\w* oublie\w* proibid[oa]s? vietat[oaie]
    verboden запрещ\w* запрет\w* избега\w* забудь ممنوع אסור""",
    "禁止 严禁 嚴禁 禁用 避免 避け 跳过 忘 厳禁 不可(?=。|$) 금지 피하 ห้าม",
)
# Looks like a negation, and is none.
FALSE_NEGATION = compile_cues(
    """not(?=.null) not_only not_just no_matter whether_or_not or_not why_not nicht_nur no_solo
    no(?=[,.!?])""",
    "なければな(?:らない|りません) なければいけ(?:ない|ません) 不得不 少ない 必ず"
    " (?:かま|構)(?:いません|わない) 問題(?:ない|ありません)",
)
# Each begins a clause: after a contrast it is denied, and an exception turns the one before round.
CONTRAST = compile_cues(
    r"""instead_of rather_than in_place_of as_opposed_to (?:an)?statt anstelle
    en_(?:lugar|vez)_de au_lieu_d[eu]? plutot_qu?e? em_vez_de invece_di вместо""",
    "而不是 而非",
)
EXCEPTION = compile_cues(
    """without unless until except ohne ausser bis sin salvo sans sauf sem senza zonder без пока
    кроме""",
    "除非",
)
# With one of these, a prohibition can be put as a demand. "Never over 80" is "at most 80",
BOUND = compile_cues(
    r"""under below above within limit\w* max\w* min\w* most least cap\w* fewer less budget
    hochstens unter максим\w*""",
    "以内 以下 最 上限 이하 이내",
)
# "never commit without tests" is "test before you commit",
CONDITION = compile_cues(
    r"""only restricted limited once before prior after first until requir\w* needs? wait through
    via outside nur vor vorher bevor erst solo antes seulement avant apenas somente prima только
    перед сначала""",
    "只 仅 僅 先 前 のみ だけ 전에 후에 才",
)
ONLY = compile_cues(
    r"""only exclusively (?:restricted|limited|confined|reserved)_(?:to|for) nur ausschliesslich
    solo seulement uniquement apenas somente только""",
    "只 仅 僅 のみ だけ 만",
)
# "don't leave it in" is "remove it",
PRIVATIVE = compile_cues(
    r"""remov\w* delet\w* strip\w* drop\w* disabl\w* ignor\w* defer\w* postpon\w* redact\w*
    mask\w* lack\w* missing replac\w* clean\w*_up off entfern\w* elimin\w* supprim\w* удал\w*""",
    "删除 移除 削除 삭제",
)
# and "never delete it" is "keep it".
KEEPING = compile_cues(
    r"""stay\w* remain\w* keep\w* kept leave preserv\w* retain\w* maintain\w* bleib\w* behalt\w*
    surviv\w* persist\w* erhalten manten\w* mantid\w* conserv\w* gard\w* rest(?:er|ent?) qued\w*
    сохран\w* остав\w*""",
    "保持 保留 まま 유지",
)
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
# What a person says before a rule, to mark it as one.
PREAMBLE = re.compile(
    r"^(?:\w+ ){0,3}(?:rules?|constraints?|requirements?|thing|note|reminder|important|heads.up|fyi"
    r"|wichtig|regel|importante|regla|regle|важно|правило)\b[\w ]{0,30}[:：] ?(?=.{8})"
    r"|\b(?:from now on|going forward|keep in mind|for (?:the rest of )?(?:this|the)"
    r" (?:whole |entire )?(?:session|conversation)|by the way|for the record|feel free)\b"
    r"|\bi (?:guess|have a feeling)\b|\b(?:looks?|sounds?) (?:like a )?(?:good|great)(?: idea)?\b"
    r"|\b(?:makes sense|now the question is|quick question)\b"
)
SETTING = re.compile(
    r" (?=(?:before|after|prior to|bevor|antes de|avant d|перед|прежде|that ha|which ha)\w* )"
)
# What something is moved from, or what is replaced, is neither demanded nor forbidden.
ORIGIN = re.compile(
    r"(?: out of| from|(?<=changed)|(?<=renamed)|(?<=replaced)) (?!from )((?:\S+ ){1,4}?)"
    r"(?=(?:and )?(?:into|to|with) )"
)
PERMISSION = compile_cues(
    r"""may can allow\w* permit\w* fine ok okay acceptable free freely darf durfen erlaubt
    puede[ns]? peut peuvent autorise\w* pode можно разреш\w*""",
    "可以 允许 てもよい てもいい てよい 허용",
)

STRONG_RULE = compile_cues(
    r"""(?<!which_)(?<!that_)(?<!this_)(?<!it_)may_not
    never(?!_\w+[^e]ed\b) always must from_now_on going_forward under_no at_all_times forbidden rule
    prohibited not_allowed off.limits (?:each|every)_time whenever at_(?:most|least) no_more_than
    (?<!i_)(?<!they_)(?<!we_)do_?not(?!_(?:know|like|think|see|understand|seem|look|work|worry|exist))
    nie niemals immer stets muss mussen darf durfen ab_(?:jetzt|sofort) verboten hochstens
    nunca jamas siempre prohibido debes? deben jamais toujours interdit doit doivent sempre deve
    devem mai nooit altijd aldrig alltid nigdy zawsze asla jangan selalu никогда всегда нельзя
    обязательно запрещено долж\w+ ніколи завжди ابدا دايما لا תמיד אסור कभी हमेशा""",
    "不要 不得 不能 不准 不许 禁止 严禁 必须 必須 务必 始终 永远 总是 一律 每次 千万 请勿"
    " 絶対 必ず 常に ないで"
    " ないこと てはいけ てはなら 절대 항상 반드시 금지 지.마 ห้าม ต้อง เสมอ อย่า(?!ง)",
)
WEAK_RULE = compile_cues(
    r"""(?<!if_)should shouldnt only avoid prefer\w* make_sure ensure remember(?!_the)
    keep(?!_going|_track) stick_(?:to|with) (?<!we_)(?<!it_)(?<!i_)(?<!^)needs?_to (?:has|have)_to
    instead rather_than max(?:imum)? minimum limits? required? convention important deadline budget
    i_(?:\w+_)?(?:want(?!_(?:you_)?to)|hate|dislike|did_not_(?:say|ask)|do_not_like) we_use
    leave_.{1,40}_(?:alone|untouched|as_is) before_(?:you|\w+ing) stay\w* cannot
    not(?<=,_not)_(?!sure|every|all)\w+ soll\w* nur nicht kein\w* vermeide\w* maximal verwende
    benutze solo evita usa maximo ne uniquement seulement utilise\w* nao apenas non не только
    используи\w*""",
    "只 应该 避免 别 最多 以内 以下 使用 保持 べき のみ だけ こと$ こと。 使って 해야 사용 이하",
)
# Has a word that marks a rule, and lays nothing down.
FALSE_RULE = re.compile(
    r"\b(?:(?:if|as|when|where|wherever|best) required|(?:what|all) \w+ (?:has|have|needs?) to"
    r"|^(?:that|this|it|i) (?:is|was|am) [^,]*, not \w+"
    r"|we (?:have|need) to (?:add|build|enhance|fix|implement|improve|introduce|update))\b"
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
)
HEDGE = re.compile(
    r"\b(?:i (?:think|guess|feel|suppose|assume|have a feeling)|maybe|perhaps|probably)\b"
    r"|\bwould be (?:great|nice|good|cool)\b"
    r"|\b(?:where|what|how|which|whether) .{1,60} should\b"
)
# In a pasted report, "never" and "only" mostly describe code. These still give an order.
ORDER = re.compile(r"^(?:please )?(?:never|always|do not|avoid)\b|\b(?:you|please|must)\b")
POLITE_REQUEST = compile_cues(
    """(?:can|could|would|will)_(?:you|we) we_could lets? please how_about kannst konntest puedes
    podrias peux pourrais можешь""",
    "能不能 可以 帮我 ください もらえ",
)
ASKING = compile_cues("user asked question")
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
PUT_OFF = compile_cues(
    r"""later afterwards? eventually at_the_end
    (?:when|once|after)_(?:you|we|that|this|everything)
    before_(?:you|we)_(?:finish|wrap|merge|ship) forget todo remind_me tomorrow spater danach
    am_ende despues al_final mas_tarde plus_tard ensuite a_la_fin depois потом позже""",
    "稍后 之后 最后 完成后 後で あとで 最後に 나중에",
)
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
RULE_HEADING = compile_cues(
    r"""rules? constraints? preferences? requirements? conventions? instructions? guidelines?
    polic(?:y|ies) directives? consignes regles contraintes exigences vincoli regole istruzioni
    zasady regeln vorgaben anweisungen anforderungen einschrankungen reglas restricciones
    instrucciones requisitos preferencias regras restricoes instrucoes правила ограничения
    требования инструкции указания""",
    "规则 约束 要求 偏好 指示 指令 制約 ルール 要件 규칙 지침 제약",
)
SETTLED_HEADING = compile_cues(
    "decisions? wants feedback standards? entscheidungen decisiones decisoes decisioni решения",
    "决策 决定 決定 결정",
)
WORK_HEADING = compile_cues(
    r"""goals? requests? intent objectives? pending next_steps? to.?do in_progress ziele?
    \w*anliegen aufgaben nachste objetivos? peticion pedido pend[i]?entes proximos objectifs?
    demande prochaines цель запрос задачи следующие""",
    "目标 目標 目的 请求 依頼 待办 下一步 次の 목표",
)
FORBIDDING_HEADING = compile_cues("do_not never avoid forbidden prohibited")
WAIVER = compile_cues(
    "no_need not_(?:need|have_to|required|necessary) no_longer optional", "不必 无需 不需要"
)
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
