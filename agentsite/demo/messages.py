"""Made-up customer messages with their right categories, on which the demo finds a cascade."""

from agents_app.models import Case

CASE_SET = "shop_messages"
DESCRIPTION = "Made-up messages for the demo's scripted models, which say nothing about real ones."
_ITEMS = ("kettle", "mug", "teapot", "skillet", "bowl", "whisk", "pan", "jug")
_WORDINGS = {
    "damaged": (
        "My {} came broken.",
        "There is a crack in the {}.",
        "The box was wet and the {} is damaged.",
        "The handle of the {} broke on the first day.",
        "The rim of the {} is chipped.",
        "My new {} has a dent.",
    ),
    "billing": (
        "I was charged twice for the {}.",
        "The bill for the {} is too high.",
        "When do I get my refund for the {}?",
        "Why is there an extra charge on the {}?",
        "Please send the invoice for the {}.",
    ),
    "delivery": (
        "Where is my {}?",
        "The {} is a week late.",
        "When will the {} arrive?",
        "Can you deliver the {} on a Saturday?",
        "How do I track the {}?",
    ),
    "other": ("Does the {} come in blue?", "Is the {} dishwasher safe?", "I love the {}!", "Who makes the {}?"),
}


def cases() -> list[Case]:
    return [
        Case(task=wording.format(item), expected={"category": category, "urgent": category == "damaged"})
        for item in _ITEMS
        for category, wordings in _WORDINGS.items()
        for wording in wordings
    ]
