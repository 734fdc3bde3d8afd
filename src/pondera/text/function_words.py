"""Frequent function words that distinguish other Latin-script languages from English.

A word is listed only if it is rare on the other side, which excludes "die", "was" and "con".
"""

_ENGLISH = """the and of what which who whom whose how why when where with that this these those
    from does did were have been would should could can its their they there you your about not"""

_OTHERS = {
    "Czech, Slovak": """aby ako byl byla bylo bol bola jak jaká jaké jaký jako jsem jsou kde
        kdo kdy kedy když kolik která které který ktorá ktoré ktorý nebo alebo není nie při
        proč prečo také že čo je se na ve ze""",
    "Danish, Norwegian, Swedish": """att blev ble det eller ett fra från för har hur hva hvad hvem
        hvilke hvilken hvor hvordan hvorfor ikke inte jag jeg kan när når och också også på
        skal som til vad varför vem vilka vilken vilket är af av en er og""",
    "Dutch": """aan bij deze dit een geen het hoe hoeveel naar niet ook uit voor waar waarom
        wanneer wat welk welke werd wordt worden zijn ik te""",
    "Estonian, Finnish": """että ei ja jos joka kanssa kas kes koska kui kuidas kuinka kuka kun
        mida miks miksi mikä millal milloin missä miten mitä mutta myös ning ole oli olla
        ovat sekä tai tämä voi või""",
    "French": """au aux avec cette combien dans de des du elle est et été être il la le les leur
        mais ne nous où pas peut pourquoi qu quand que quel quelle quelles quels qui quoi sont sur
        un une vous était ces doit faire sera""",
    "German": """aber auch auf aus bei beim das dass dem den der durch ein eine einem einen einer
        für gibt haben ich im ist kann keine mit muss nach nicht oder sich sie sind und viel viele
        vom von wann warum welche welchem welchen welcher welches wer werden wie wird wo wurde
        wurden zu zum zur über bedeutet gegen ihre können seine unter zwischen""",
    "Hungarian": "az csak egy és hogy hogyan hol hány melyik mennyi mikor milyen miért nem vagy",
    "Indonesian, Malay": """adalah akan apa apakah atau bagaimana berapa dalam dan dapat dari dengan
        di ini itu kapan mengapa oleh pada siapa tidak untuk yang""",
    "Italian": """alla anche che cosa degli dei del della delle dove gli nel nella perché più
        quale quali quanti quanto questo sono stato sul sulla una è essere può""",
    "Latvian, Lithuanian": "arba buvo ir iš kad kada kaip kodėl kur kā kāpēc lai nav nėra uz yra",
    "Polish": """być był była czy dla dlaczego gdzie ile jaka jaki jakie jest kiedy kto która które
        który lub można oraz przez się są""",
    "Portuguese": "ao da das dos em foi mais não onde os pela pelo qual quais quem são uma",
    "Romanian": "cine când câte cât din după este fost nu pentru sau sunt să unde în şi și",
    "Croatian, Slovene": """bila bilo biti ili kadar kaj kako kdo koja koje koji koliko lahko naj
        ni nije samo tko tudi za zašto če što""",
    "Spanish, Catalan": """amb como cuando cuál cuáles cuándo cuántas cuánto cuántos cómo dónde el
        es esta está fue las los más para pero por puede quién qué sobre sus donde entre hay""",
    "Swahili, Tagalog": "ang ano bakit gani hindi katika kwa mga nani ng nini paano saan sino wapi",
    "Turkish": """bir bu değil hangi ile için kaç kimdir mı nasıl neden nedir nerede olan olarak
        veya""",
    "Vietnamese": "bao cho các có của gì không là một nhiêu những nào trong và với được",
}

ENGLISH = frozenset(_ENGLISH.split())
IN_NAMES = frozenset(
    ["das", "del", "della", "den", "der", "des", "dos", "las", "les", "los", "von"]
)
FOREIGN = frozenset(" ".join(_OTHERS.values()).split())
