"""Short Latin-script queries in the style of employee questions. They are model-written."""

FITTING = {
    "Italian": [
        "Posso portare il cane in ufficio?",
        "Quando arriva lo stipendio?",
        "Chi approva le ferie?",
        "Come cambio la password",
        "orari di apertura della mensa",
    ],
    "Spanish": [
        "¿Puedo trabajar desde casa?",
        "Tengo derecho a vacaciones?",
        "Necesito un portátil nuevo",
        "¿Se paga la formación?",
        "política de gastos de viaje",
    ],
    "French": [
        "Puis-je venir avec mon chien ?",
        "Comment poser des congés ?",
        "Y a-t-il une cantine ?",
        "Je veux changer mon mot de passe",
        "remboursement des frais de transport",
    ],
    "German": [
        "Darf mein Hund ins Büro?",
        "Was kostet das Mittagessen?",
        "Gibt es Homeoffice?",
        "Bekomme ich einen Laptop",
        "Urlaub beantragen",
    ],
    "Portuguese": [
        "Posso trabalhar de casa?",
        "Como peço férias?",
        "Quando recebo o salário?",
        "Tenho plano de saúde",
        "horário do refeitório",
    ],
    "Dutch": [
        "Mag mijn hond mee naar kantoor?",
        "Krijg ik een laptop?",
        "Is er een kantine?",
        "Wie keurt verlof goed",
        "reiskosten declareren",
    ],
    "Swedish": ["Får jag ta med hunden?", "Finns det en matsal?", "Var ansöker man om semester?"],
    "Polish": ["Mogę pracować z domu?", "Co obejmuje ubezpieczenie?", "Jak zmienić hasło"],
    "Turkish": ["Evden çalışabilir miyim?", "Maaş ne zaman yatar?", "Yemekhane var mı"],
    "Finnish": ["Saako koiran tuoda töihin?", "Onko meillä ruokalaa?", "Paljonko lomaa saan"],
    "Indonesian": ["Bolehkah saya kerja dari rumah?", "Cara mengajukan cuti", "Ada kantin?"],
    "Romanian": ["Pot lucra de acasă?", "Cum cer concediu?", "Avem cantină?"],
}
"""The queries on which the detection thresholds were chosen."""

HELD_OUT = {
    "Italian": [
        "Serve il certificato medico?",
        "Abbiamo un parcheggio aziendale?",
        "Devo timbrare ogni giorno?",
        "Mi rimborsano il treno",
        "durata del periodo di prova",
    ],
    "Spanish": [
        "¿Tenemos seguro dental?",
        "Me pagan las horas extra?",
        "Quiero cambiar mi turno",
        "¿A qué hora abre recepción?",
        "plazo de preaviso",
    ],
    "French": [
        "Faut-il un certificat médical ?",
        "Ai-je droit au télétravail ?",
        "Mon badge ne marche plus",
        "On a un parking ?",
        "durée de la période d'essai",
    ],
    "German": [
        "Brauche ich ein Attest?",
        "Zahlt die Firma mein Ticket?",
        "Mein Ausweis geht nicht",
        "Hat das Büro Parkplätze?",
        "Dauer der Probezeit",
    ],
    "Portuguese": [
        "Preciso de atestado médico?",
        "A empresa paga horas extras?",
        "Quero mudar meu turno",
        "Temos estacionamento?",
        "prazo de aviso prévio",
    ],
    "Dutch": [
        "Heb ik een doktersbriefje nodig?",
        "Worden overuren betaald?",
        "Mijn pas werkt niet",
        "Kan ik hier parkeren?",
        "duur van de proeftijd",
    ],
    "Danish": ["Må jeg arbejde hjemme?", "Betaler firmaet min telefon?", "Mit kort virker ikke"],
    "Czech": ["Můžu pracovat z domova?", "Platí firma přesčasy?", "Potřebuji nový notebook"],
    "Hungarian": ["Dolgozhatok otthonról?", "Van céges parkoló?", "Kell orvosi igazolás"],
    "Croatian": ["Mogu li raditi od kuće?", "Imamo li parking?", "Trebam novi laptop"],
    "Vietnamese": ["Tôi được nghỉ mấy ngày?", "Công ty trả lương khi nào?", "xin nghỉ phép ở đâu"],
    "Basque": ["Etxetik lan egin dezaket?", "Noiz kobratzen dugu soldata?", "Non dago jantokia?"],
}
"""Queries of the same kind, used only for reporting."""
