"""The tasks, and the calls that solve them. A model wrote them.

`TEST` is for reporting. Wording is tuned on `TUNING` alone, so that the reported figure is not fitted to its tasks.
"""

TEST = {
    # One action.
    "t01": ("Please refund order A103.", "refund_order A103"),
    "t02": ("I was charged twice for order A100. Give me one of the charges back.", "refund_order A100"),
    "t03": ("Send the invoice for order A102 to kim@example.com.", "send_invoice A102 kim@example.com"),
    "t04": ("My accountant, lee@example.org, needs the invoice for A106.", "send_invoice A106 lee@example.org"),
    "t05": ("Cancel order A101, please.", "cancel_order A101"),
    "t06": ("I no longer want the chair, order A104. Stop it before it ships.", "cancel_order A104"),
    "t07": ("Change the postcode of order A104 to 94107.", "change_postcode A104 94107"),
    "t08": ("I have moved. Order A101 must go to 10013 and not to 60614.", "change_postcode A101 10013"),
    "t09": ("Order A105 was lost in the post. Send me another one.", "send_replacement A105"),
    "t10": ("The mug in order A103 came broken. I want a new one, not my money back.", "send_replacement A103"),
    "t11": ("The vase in order A108 never came. Do not send another, just refund me.", "refund_order A108"),
    "t12": ("hi!! order a107 was a mistake, pls cancel", "cancel_order A107"),
    # Look first, then decide.
    "t13": ("If order A106 was charged twice, refund one charge.", "get_order A106; refund_order A106"),
    "t14": ("Check whether order A103 was charged twice. Refund it only if it was.", "get_order A103"),
    "t15": ("Look up order A108. If it is lost, send a replacement.", "get_order A108; send_replacement A108"),
    "t16": ("Look up order A102. Replace it only if it is lost.", "get_order A102"),
    "t17": (
        "One of my orders A101 and A104 is a lamp. Find out which, and cancel that one.",
        "get_order A101; cancel_order A101",
    ),
    "t18": (
        "Either A103 or A100 was charged twice. Check, and refund only that one.",
        "get_order A100; refund_order A100",
    ),
    "t19": ("What is the delivery status of order A109?", "get_order A109"),
    "t20": ("How many times was I charged for order A107? Change nothing yet.", "get_order A107"),
    # Two actions at one desk.
    "t21": ("Cancel both A101 and A104.", "cancel_order A101; cancel_order A104"),
    "t22": (
        "Refund order A100 and email its invoice to ana@example.com.",
        "refund_order A100; send_invoice A100 ana@example.com",
    ),
    "t23": (
        "Send order A107 to postcode 30301, and replace the lost order A105.",
        "change_postcode A107 30301; send_replacement A105",
    ),
    "t24": (
        "Email the invoices for A102 and A109 to raj@example.net.",
        "send_invoice A102 raj@example.net; send_invoice A109 raj@example.net",
    ),
    # Both desks.
    "t25": ("Refund order A106, and cancel order A101.", "refund_order A106; cancel_order A101"),
    "t26": (
        "Cancel order A104. Also send the invoice for A103 to eva@example.com.",
        "cancel_order A104; send_invoice A103 eva@example.com",
    ),
    "t27": ("Replace the lost order A108, and refund order A100.", "send_replacement A108; refund_order A100"),
    "t28": (
        "Email the invoice for A107 to joe@example.org, and change its postcode to 73301.",
        "send_invoice A107 joe@example.org; change_postcode A107 73301",
    ),
    "t29": (
        "Two things. A101 should go to postcode 98101. And I want my money back for A103.",
        "change_postcode A101 98101; refund_order A103",
    ),
    "t30": (
        "Order A106 was charged twice and the clock is broken. Refund one charge and send a new clock.",
        "refund_order A106; send_replacement A106",
    ),
}

TUNING = {
    "u01": ("I would like my money back for order A102.", "refund_order A102"),
    "u02": ("Can sam@example.com have the invoice for A104?", "send_invoice A104 sam@example.com"),
    "u03": ("Drop order A107. I found a cheaper fan.", "cancel_order A107"),
    "u04": ("Wrong postcode on A107: it should be 02139.", "change_postcode A107 02139"),
    "u05": ("My kettle, order A100, leaks. Please replace it.", "send_replacement A100"),
    "u06": ("See if A107 has two charges. If so, refund one.", "get_order A107; refund_order A107"),
    "u07": ("Is order A109 lost? If it is not, leave it alone.", "get_order A109"),
    "u08": ("Replace A105 and A108. Both were lost.", "send_replacement A105; send_replacement A108"),
    "u09": ("Refund A105 and A108.", "refund_order A105; refund_order A108"),
    "u10": ("Cancel A107, and refund A102.", "cancel_order A107; refund_order A102"),
    "u11": (
        "Send the invoice for A100 to pat@example.net, and replace the lost order A105.",
        "send_invoice A100 pat@example.net; send_replacement A105",
    ),
    "u12": ("Refund A109. Then send A104 to postcode 33101.", "refund_order A109; change_postcode A104 33101"),
}

TASKS = {
    id: {"text": text, "calls": [call.split() for call in calls.split("; ")]}
    for id, (text, calls) in (TEST | TUNING).items()
}


def succeeded(id, calls):
    """It changed just what the task asks for, once each, and made the look-ups that the task needs."""
    needed = TASKS[id]["calls"]

    def changes(calls):
        return sorted(call for call in calls if call[0] != "get_order")

    return changes(calls) == changes(needed) and all(call in calls for call in needed)
