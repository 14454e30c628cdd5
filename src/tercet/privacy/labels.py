"""Labels: the keywords that announce a value, such as "sort code" or "비번".

A weak label also has everyday meanings, so detectors require a more distinctive value near it.
"""

import functools
import re
from typing import NamedTuple


class Label(NamedTuple):
    start: int
    end: int
    kind: str
    is_weak: bool


def _list_typos(word: str) -> str:
    """Return `word` with each single deletion, repetition or transposition."""
    splits = [(word[:index], word[index:]) for index in range(1, len(word))]
    return ",".join(f"{a}{b[1:]},{a}{b[0]}{b},{a}{b[1:2]}{b[0]}{b[2:]}" for a, b in splits)


# By kind: the comma-separated strong labels, and the weak ones. A space in a label is optional.
_ENGLISH_LABELS = {
    "password": (
        f"pass word,passwords,{_list_typos('password')},passwd,pswd,psw,psswd,pswrd,passw,paswrd,"
        "pword,pwd,pw,p/w,pass phrase,wifi pass,wifi key,"
        "network key,wpa key,wifi code,passwort,seed phrase,recovery phrase",
        "wifi,wi-fi,wlan,hotspot,pass,login,log in,logging in,logged in,logon,sign in,creds,credentials,username,"
        "netflix,router",
    ),
    "code": (
        "pin,pincode,pass code,otp,2fa,mfa,totp,puk,key code,keypad,digit code,lock box,key safe,key box,padlock,"
        "door code,"
        "gate code,alarm code,entry code,access code,verification,authenticator,one time code,auth code,combo",
        "code,codes,combination,door,gate,alarm,lock,unlock,locker,safe,garage,buzzer,intercom,digits,punch in,"
        "press,type in,key in,get in,entrance,fob,passkey",
    ),
    "card": ("card,visa,mastercard,amex,debit,cc", ""),
    "card-detail": (
        "cvv,cvc,cvv2,cvc2,ccv,csc,cv2,security code,sec code,expiry,exp,expiration",
        "expires,on the back,last three,last 3",
    ),
    "account": (
        "account,acct,acc,acnt,accnt,acount,a/c,sort code,s/c,routing,aba,iban,bsb,swift,bic,ifsc,transit,institution",
        "bank,sort,sc,wire,transfer,checking,savings,monzo,starling,nationwide,halifax,wells fargo,bofa,zelle,"
        "barclays,hsbc,natwest,lloyds,santander,chase,revolut",
    ),
    "id": (
        f"passport,{_list_typos('passport')},ssn,ss#,social security,national insurance,nino,ni,nhs,licence,license,"
        "lisence,dl,id,aadhaar,aadhar,itin,ein,tfn,utr,medicare,nric,dni,cpf,green card",
        "social,sin,tin,pan,insurance,tax",
    ),
    "phone": (
        "phone,telephone,tel,mobile,mob,cell,cellphone,landline,fax,whatsapp,ph,handy,handynummer,telefon",
        "number,num,nr,call,text,txt,ring,dial,reach,contact,sms",
    ),
    "token": (
        "token,api key,secret key,access key,license key,licence key,product key,bearer,client secret",
        "key,secret",
    ),
    "email": ("email,e-mail,mail,emial", ""),
    "address": (
        "address,adress,addres,addr,addy,post code,zip,zip code,postal code,live at,lives at,living at,moved to",
        "deliver,ship,send it,come to,come over,my place,new place,pick me up,drop it,where do you live",
    ),
}
_KOREAN_LABELS = {
    "password": (
        "비번,비밀 번호,비밀번오,비밀번후,비밀먼호,비빌번호,비밀버노,비버노,암호,패스 워드,패쓰워드,패스워트,"
        "패원,비/번",
        "와이파이,와파,핫스팟,로그인,계정,넷플,공유기,아이디,패스",
    ),
    "code": (
        "현관,도어락,도어록,인증 번호,인증 코드,핀 번호,핀번,핀 코드,보안 코드,보안 번호,확인 코드,승인 번호,오티피,"
        "자물쇠,번호키,출입 번호,출입 코드,문 번호,키패드,공동 출입",
        "코드,인증,입력,온 번호,금고,사물함,락커,대문,출입,잠금,누르,눌러,택배함,보관함,키박스,자리,핀 ,핀은",
    ),
    "card": ("카드,신카,법카,체카", ""),
    "card-detail": ("유효 기간,씨브이씨,씨브이브이", "뒷면,뒤에,만료,세 자리"),
    "account": (
        "계좌,계죄,게좌,걔좌,ㄱㅈ,통장,은행,뱅크,카뱅,케뱅,토뱅,농협,신한,우체국,새마을,신협,수협",
        "국민,우리,하나,기업,토스,씨티,입금,송금,이체,보내",
    ),
    "id": (
        "주민 번호,주민 등록,주번,민번,민증,뒷자리,앞자리,여권,면허,등록 번호,등록증,신분증,통관,사업자,보험증",
        "주민,학번,사번",
    ),
    "phone": ("전화,전번,연락처,폰번,핸드폰,휴대폰,핸폰,팩스", "번호,연락,문자,폰,버노"),
    "token": ("토큰,시크릿,인증키,액세스 키,비밀키,제품키", "키 ,키는,키값,키가,키:"),
    "email": ("메일,이멜,멜주소", ""),
    "address": ("주소,배송지,우편 번호,우편,번지", "우리집,배송,배달,택배,이사,살아,살어,살고,와줘,오면,오세요,어디"),
}
LABEL_KINDS = tuple(_ENGLISH_LABELS)


def list_labels(kind: str, is_korean: bool) -> list[str]:
    """Return the labels of `kind`, strong and weak, with and without their spaces."""
    return [phrase for phrase, (other, _) in _index_labels(is_korean).items() if other == kind]


@functools.cache
def _index_labels(is_korean: bool) -> dict[str, tuple[str, bool]]:
    return {
        spelling: (kind, bool(index))
        for kind, groups in (_KOREAN_LABELS if is_korean else _ENGLISH_LABELS).items()
        for index, group in enumerate(groups)
        for phrase in filter(None, group.split(","))
        for spelling in (phrase, re.sub(" (?=.)", "", phrase))
    }


@functools.cache
def _compile_labels(is_korean: bool) -> re.Pattern[str]:
    """Group the labels by first character, so that the regex engine tries few alternatives at each position."""
    endings: dict[str, list[str]] = {}
    for phrase in sorted(_index_labels(is_korean), key=len, reverse=True):
        endings.setdefault(phrase[0], []).append(re.escape(phrase[1:]))
    pattern = "|".join(f"{first}(?:{'|'.join(group)})" for first, group in endings.items())
    return re.compile(pattern if is_korean else f"(?<![a-z])(?:{pattern})(?![a-z])")


def find_labels(text: str, has_hangul: bool) -> list[Label]:
    """Return the labels in the lower-case `text`, ordered by position."""
    return sorted(
        Label(*match.span(), *_index_labels(is_korean)[match[0]])
        for is_korean in {False, has_hangul}
        for match in _compile_labels(is_korean).finditer(text)
    )
