"""Decoding of mail bodies, and removal of quotations in any language."""

import pytest

from tercet.corpus.readers.formats import find_exports

REPLY = "The kiln is hot."


@pytest.fixture
def read_body(tmp_path):
    def read_text(body, content_type="text/plain; charset=utf-8"):
        header = "From ann@example.org Sat Mar 09 19:02:00 2024\nFrom: Ann <ann@example.org>\nSubject: AW: Kiln\n"
        payload = body.encode() if isinstance(body, str) else body
        (tmp_path / "mail.mbox").write_bytes(f"{header}Content-Type: {content_type}\n\n".encode() + payload)
        [message] = find_exports(tmp_path / "mail.mbox").iter_messages()
        return message.text.strip()

    return read_text


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
@pytest.mark.parametrize(
    "attribution",
    [
        "Il giorno sab 9 mar 2024 alle ore 19:02 Bo <bo@example.org> ha\nscritto:",
        "Op za 9 mrt 2024 om 19:02 schreef Bo Lindqvist <\nbo@example.org>:",
        "On Sat, 9 Mar 2024 at 19:02, Bo <bo@example.org\n> wrote:",
        "сб, 9 мар. 2024 г. в 19:02, Bo <bo@example.org>:",
        "2024年3月9日(土) 19:02 Bo <bo@example.org>:",
        "Bo <bo@example.org> 于2024年3月9日周六 19:02写道：",
        "W dniu 9.03.2024 o 19:02, Bo pisze:",
        "Bo kirjoitti 9.3.2024 klo 19.02:",
        "Bo wrote:",
    ],
)
def test_attribution_is_removed(attribution, separator, read_body):
    assert read_body(f"{REPLY}{separator}{attribution}\n\n> Is it hot?\n") == REPLY


@pytest.mark.parametrize(
    "quotation",
    [
        "-----Message d'origine-----\nDe : Bo <bo@example.org>\nEnvoyé : 9 mars 2024 19:02\nÀ : Ann\nObjet : Four",
        "________________________________\nVan: Bo\nVerzonden: 9 maart 2024 19:02\nAan: Ann\nOnderwerp: RE: Kiln",
        "发件人：Bo <bo@example.org>\n发送时间：2024年3月9日 19:02\n收件人：Ann\n主题：窑",
        "-------- Messaggio Inoltrato --------\nOggetto: \tForno\nData: \t9 Mar 2024 19:02\nMittente: \tbo@example.org",
        "Inicio del mensaje reenviado:\n\nDe: Bo <bo@example.org>\nFecha: 9 de marzo de 2024, 19:02\nPara: Ann",
        "Von meinem iPhone gesendet",
    ],
)
def test_quoted_header_ends_the_body(quotation, read_body):
    assert read_body(f"{REPLY}\n\n{quotation}\n\nIs it hot?\n") == REPLY


@pytest.mark.parametrize(
    "text", ["When: 9 March 2024 19:00\nWhere: the studio\nContact: bo@example.org\n\nCome early.", "The manual says:"]
)
def test_typed_fields_and_introductions_are_retained(text, read_body):
    assert read_body(f"{text}\n> Cone 6\n") == text


def test_outlook_html_quotation_is_removed(read_body):
    assert read_body(f'<p>{REPLY}</p><hr><div id="divRplyFwdMsg">Bo</div><div>Is it hot?</div>', "text/html") == REPLY


@pytest.mark.parametrize(
    ("body", "parameters", "expected"),
    [
        ("The kiln \nis hot.\n From Ann\n> Is it \n> hot?\n-- \nAnn", "", f"{REPLY}\nFrom Ann"),
        ("窯は \n熱い", "; DelSp=Yes", "窯は熱い"),
    ],
)
def test_flowed_lines_are_joined(body, parameters, expected, read_body):
    assert read_body(body, f"text/plain; format=Flowed{parameters}") == expected


@pytest.mark.parametrize(
    ("text", "declared", "actual"),
    [
        ("It’s 5 €", "iso-8859-1", "cp1252"),
        ("café", "us-ascii", "utf-8"),
        ("“ığ”", "iso-8859-9", "cp1254"),
        ("똠방", "ks_c_5601-1987", "cp949"),
        ("朱镕基", "gb2312", "gbk"),
        ("①窯", "Shift_JIS", "cp932"),
        ("เตา", "windows-874", "cp874"),
    ],
)
def test_declared_charset_is_read_as_its_superset(text, declared, actual, read_body):
    assert read_body(text.encode(actual), f"text/plain; charset={declared}") == text


def test_oversized_mail_is_reported_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("tercet.corpus.readers.mail._MAX_MAIL_BYTES", 200)
    header = "From ann@example.org Sat Mar 09 19:02:00 2024\nFrom: Ann <ann@example.org>\n\n"
    (tmp_path / "mail.mbox").write_text(header + "line\n" * 100 + header + REPLY)
    exports = find_exports(tmp_path / "mail.mbox")
    assert [message.text for message in exports.iter_messages()] == [REPLY]
    assert exports.errors.examples == [f"{tmp_path / 'mail.mbox'}, line 1: the mail has over 200 bytes"]
