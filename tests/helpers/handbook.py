"""An invented staff handbook, with one policy in each passage."""

POLICIES = {
    "pay": "Salaries are paid on the 25th of each month, by bank transfer.",
    "leave": "Staff have 27 days of paid holiday a year, and may carry five over.",
    "bereavement": (
        "Bereavement leave: after the death of a relative you may take up to five paid days. "
        "Tell your manager as soon as you can."
    ),
    "sickness": "Sick leave is paid in full for ten days. A doctor's note is needed after three.",
    "parents": "Parental leave is sixteen weeks at full pay for either parent.",
    "pets": "Pet insurance costs 12 crowns a month for a dog and 8 crowns for a cat.",
    "medical": "Medical insurance costs 40 crowns a month, or 95 crowns with a family.",
    "dental": "Dental insurance costs 9 crowns a month and covers two check-ups a year.",
    "training": "The training budget is 1,500 crowns a year for courses, books and conferences.",
    "desk": "The company pays up to 200 crowns a month for a desk in a coworking space.",
    "summer": "From May to August we work four days a week, and Fridays are off.",
    "travel": "Book work travel through the travel desk at least two weeks ahead.",
    "expenses": "Expenses are repaid within ten days of handing in a receipt.",
    "laptop": "Every employee gets a laptop, which is replaced after three years.",
    "pension": "The company matches pension payments of up to six percent of salary.",
    "notice": "The notice period is one month in the first year and three months after it.",
    "review": "Performance is reviewed every March, and raises take effect in April.",
    "parking": "Parking permits for the north lot are given out by lottery each January.",
    "phone": "Phone bills of up to 30 crowns a month are repaid for those on call.",
    "security": "Report a lost badge to the front desk on the same day.",
    "help": "If you need help, ask your manager or write to the people team.",
    "sabbatical": "After every five years, staff may take a paid sabbatical of six weeks.",
}
HANDBOOK = list(POLICIES.values())


def get_policy_index(name):
    return list(POLICIES).index(name)
