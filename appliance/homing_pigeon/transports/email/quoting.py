"""Cut a mail's text down to what its writer has just written: no quoted mail, signature or gateway's banner.

An earlier mail is known mostly by its shape (labelled lines with an address and a time), which holds in any language.
The word lists serve where a client leaves the address or the time out. Each pattern sees only a few short lines.
"""

import re
from collections.abc import Iterator, Sequence

from homing_pigeon.transports.email.proposals import closes_fence, opening_fence

_LONGEST_LINE = 400  # of a header, an attribution or a banner
_HEADER_LINES = 12
_ATTRIBUTION_LINES = 5
_FULL_LINE = 65  # a client may have wrapped a line of this length


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split()).replace('_', ' ')})"


_FROM = _any_of(
    "from von de da van fra från frá od lähettäjä feladó kimden dari từ nuo no saatja de_la от от_кого від από"
    " מאת من จาก 发件人 寄件者 寄件人 差出人 送信者 보낸_?사람"
)
_DATE_OR_SUBJECT = _any_of(
    r"sent date subject gesendet datum betreff envoyé objet sujet enviad[oa]s?(?:_e[lm])? fecha asunto assunto data"
    " inviato oggetto verzonden onderwerp sendt dato emne skickat ämne lähetetty aihe wysłano temat odesláno předmět"
    " elküldve tárgy gönderildi tarih konu trimis subiect отправлено дата тема надіслано θέμα נשלח נושא الموضوع"
    " 发送时间 日期 主题 主旨 送信日時 日時 件名 보낸_?날짜 날짜 제목"
)
_WROTE = _any_of(
    r"wrote writes schrieb écrit escribió escreveu scritto schreef geschreven skrev kirjoitti napisał pisze napsal"
    " napísal írta yazdı scris escriure menulis viết написал написав пишет έγραψε כתב كتب เขียน"
    " 写道 寫道 書きました 작성"
)
_ON = _any_of("on at am le el em no il op den på dne dnia w_dniu în pada vào στις בתאריך في 在")
_EARLIER = _any_of(
    "original forwarded reply ursprüngliche weitergeleitete[nr]? origine transféré réexpédié reenviado encaminhada"
    " originale inoltrato oorspronkelijk origineel doorgestuurd oprindelig opprinnelig videresendt ursprungligt"
    " vidarebefordrat alkuperäinen oryginalna původní eredeti исходное пересылаемое 原始 转发 元の 転送 원본"
)
_MESSAGE = _any_of(
    "message mail nachricht mensaje mensagem messaggio bericht meddelelse melding meddelande viesti wiadomość zpráva"
    " üzenet сообщение 邮件 郵件 メッセージ メール 메시지 메일"
)
_SENT_FROM = _any_of(
    "sent_(?:from|via|with|using) get_outlook_for von_meinem gesendet_(?:von|mit) envoyé_(?:de|depuis|à_partir)"
    " enviado_(?:desde|do|de) inviato_da verstuurd_vanaf verzonden_(?:vanaf|met) sendt_fra skickat_från wysłane_z"
    " odesláno_z отправлено_(?:с|из) 发自我的"
)
_DEVICE = _any_of(
    "iphone ipad ios android phone mobile? tablet blackberry samsung galaxy huawei outlook mail windows app gerät móvil"
)

_ADDRESS = re.compile(r"\w@[\w-]+\.\w")
_TIME = re.compile(r"\d[:h.]\d\d\b")
_DATE = re.compile(r"(?<!\d)(?:19|20|25)\d\d(?!\d)|\d[/.-]\d\d?[/.-]\d\d")
_LABELLED = re.compile(r"\**([^\W\d][^:：*<>@\d]{0,24}?)\**\s?[:：](?!//)(.*)")
_FROM_LABEL, _SECOND_LABEL = re.compile(_FROM, re.I), re.compile(_DATE_OR_SUBJECT, re.I)
_VERB = re.compile(_WROTE, re.I)
_OPENER = re.compile(rf"{_ON}\b|在|\d|\w{{2,4}}\.?,? \d", re.I)
_RULE = re.compile(r"[-_=*~#—–─━]{5,}")
_TITLE = re.compile(r"[-_=]{2,} ?([^-_=].{0,60}?) ?[-_=]{2,}|((?:begin|anfang|début|inicio|inizio) .{1,50}):", re.I)
_NAMES_EARLIER_MAIL = re.compile(rf"(?=.*{_EARLIER})(?=.*{_MESSAGE})|original$|forwarded by ", re.I)
_SIGNATURE = re.compile(
    rf"--$|(?=.{{,70}}$){_SENT_FROM}.{{,30}}{_DEVICE}(?![a-z])[^?]{{,30}}$|sent from my [\w ]{{1,30}}$", re.I
)
_BANNER = re.compile(
    rf"(?=.*{_MESSAGE})(?=.*(?:extern|outside|außerhalb|extérieur))"
    r"\W*(?:caution|warning|attention|achtung|vorsicht|external (?:e-?mail|sender)|this (?:e-?mail|message))\b[^?]*$",
    re.I,
)
_INVISIBLE = dict.fromkeys([0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2066, 0x206A)])


def new_text(text: str) -> str:
    """The text without what its writer did not just write. A fenced block of code is kept exactly."""
    lines = text.split("\n")
    plain = [" ".join(line[: _LONGEST_LINE + 1].translate(_INVISIBLE).split()) for line in lines]
    kept: list[str] = []
    at = _after_banner(plain)
    while at < len(lines):
        if fence := opening_fence(lines[at]):
            end = next((n for n in range(at + 1, len(lines)) if closes_fence(lines[n], fence)), len(lines)) + 1
            kept += lines[at:end]
            at = end
        elif not plain[at]:
            kept += [""] if kept and kept[-1] else []
            at += 1
        elif _is_quoted(plain, at):
            at += 1
        elif length := _attribution(plain, at):
            at += length
            if not _quote_follows(plain, at):
                break  # the earlier mail follows with no marks, so nothing below can be told from it
        elif _SIGNATURE.match(plain[at]) or _is_title(plain[at]) or _is_header(plain[at : at + _HEADER_LINES]):
            break
        else:
            kept.append(lines[at].rstrip())
            at += 1
    while kept and (not kept[-1] or _RULE.fullmatch(kept[-1].strip())):
        kept.pop()
    return "\n".join(kept)


def prose_lines(text: str) -> Iterator[str]:
    """The lines outside fenced blocks. A line that only goes on with a wrapped sentence is joined to its start."""
    fence, sentence = None, list[str]()
    for line in text.split("\n"):
        if fence:
            fence = None if closes_fence(line, fence) else fence
        elif not (fence := opening_fence(line)):
            if sentence and not (_breaks_off(sentence[-1]) and len(line.split()) > 1):
                yield " ".join(sentence)
                sentence = []
            sentence.append(line.translate(_INVISIBLE))
    yield " ".join(sentence)


def _breaks_off(line: str) -> bool:
    """Whether a line is about as long as clients allow, and ends in the middle of a sentence."""
    return _FULL_LINE <= len(line) <= 80 and (line[-1].isalnum() or line[-1] == ",")


def _after_banner(lines: Sequence[str]) -> int:
    """Where the text starts: past the line in which a gateway warns of outside mail, if the mail opens with one."""
    first = next((n for n, line in enumerate(lines) if line and not _RULE.fullmatch(line)), 0)
    end = next((n for n in range(first, len(lines)) if not lines[n] or _RULE.fullmatch(lines[n])), len(lines))
    paragraph = lines[first:end]
    if len(paragraph) > 4 or not _BANNER.match(" ".join(paragraph)) or any(line[0] in "/`" for line in paragraph):
        return 0
    # With nothing below it, the paragraph may be the owner's own words.
    return next((n for n in range(end, len(lines)) if lines[n] and not _RULE.fullmatch(lines[n])), 0)


def _is_quoted(lines: Sequence[str], at: int) -> bool:
    """Whether a line has a quote mark, or lost it when a client wrapped the quoted line above."""
    if lines[at].startswith(">"):
        return True
    above, below = lines[at - 1] if at else "", lines[at + 1] if at + 1 < len(lines) else ""
    return above.startswith(">") and below.startswith(">") and _breaks_off(above)


def _quote_follows(lines: Sequence[str], at: int) -> bool:
    return next(filter(None, lines[at : at + _HEADER_LINES]), "").startswith(">")


def _attribution(lines: Sequence[str], at: int) -> int:
    """How many lines from here say who wrote the earlier mail, as in "On Monday, Ada wrote:". 0 if they do not."""
    first = lines[at]
    may_be_wrapped = _OPENER.match(first) and _DATE.search(first) and not first.endswith((".", "?", "!"))
    for end in range(at + 1, min(at + (_ATTRIBUTION_LINES if may_be_wrapped else 1), len(lines)) + 1):
        last, words = lines[end - 1], " ".join(lines[at:end])
        if end > at + 1 and _starts_anew(lines[end - 2], last):
            break
        if len(words) <= _LONGEST_LINE and _is_attribution(words, _quote_follows(lines, end)):
            return end - at + any(map(_is_last_word, lines[end : end + 1]))
    return 0


def _starts_anew(above: str, line: str) -> bool:
    """Whether a line cannot be the rest of a wrapped attribution. Some clients wrap before or after the address."""
    if _is_last_word(line):
        return False
    new_paragraph = not above and not line.startswith("<")
    return new_paragraph or line.startswith((">", "```", "/")) or bool(_OPENER.match(line) and _DATE.search(line))


def _is_last_word(line: str) -> bool:
    return line.endswith(":") and bool(_VERB.fullmatch(line.strip("> :")))


def _is_attribution(words: str, quote_follows: bool) -> bool:
    """More proof is asked where no marked quote follows, since all the rest of the mail is then dropped."""
    if not words.endswith((":", "：", ">", "--")):
        return False
    verb, opener, address = _VERB.search(words), _OPENER.match(words.lstrip("- ")), _ADDRESS.search(words)
    date, time = _DATE.search(words), _TIME.search(words)
    if words.endswith(">"):
        return bool(address and date and opener and (time or quote_follows))
    if quote_follows:
        return bool(verb or (address and (date or time)) or (date and time and opener))
    dated = opener and ((date and (time or "," in words)) or words.count(",") > 1)
    return bool((verb and (address or dated)) or (address and dated))


def _is_title(line: str) -> bool:
    """Whether a line is like "----- Original Message -----" or "Begin forwarded message:"."""
    title = _TITLE.fullmatch(line.strip("*")) if len(line) < 120 else None
    return bool(title and _NAMES_EARLIER_MAIL.match(title[1] or title[2]))


def _is_header(lines: Sequence[str]) -> bool:
    """Whether these lines open with the From, Date and Subject lines that a client puts above an earlier mail."""
    if not (first := _LABELLED.match(lines[0])):
        return False
    fields, wrapped = [first], 0
    for line in filter(None, lines[1:]):
        if field := _LABELLED.match(line):
            fields.append(field)
        elif (wrapped := wrapped + 1) > 1:
            break
    labels, values = [field[1].strip() for field in fields], [field[2] for field in fields]
    has_address = _ADDRESS.search(values[0])
    has_moment = any(_DATE.search(value) and _TIME.search(value) for value in values[1:])
    if _FROM_LABEL.fullmatch(labels[0]):
        return bool(has_moment or (has_address and labels[1:]) or any(map(_SECOND_LABEL.fullmatch, labels[1:])))
    if _SECOND_LABEL.fullmatch(labels[0]) or labels[0].lower() == "to":
        names_sender = any(map(_FROM_LABEL.fullmatch, labels)) or (_DATE.search(values[0]) and _TIME.search(values[0]))
        return bool(names_sender) and any(map(_ADDRESS.search, values))
    return bool(has_address and has_moment and len(fields) >= 3)
