"""A polite loop, in model-written words. No two turns are the same."""

THANKS = [
    "Thank you so much, that is lovely!",
    "You are very welcome. Glad it helped.",
    "It really did. I appreciate your time.",
    "My pleasure, truly. Have a great day!",
    "Same to you, and thanks once more.",
    "Anytime! Feel free to reach out.",
    "Will do. Take care now.",
    "Likewise, all the best to you.",
    "That is kind of you. Cheers!",
    "Cheers, and good luck with everything.",
    "Much appreciated, my friend.",
    "Of course. Happy I could assist.",
    "Wonderful. Goodbye for now!",
    "Bye, it was nice working together.",
    "Indeed it was. Warm wishes.",
    "And mine to you. Until next time.",
]
