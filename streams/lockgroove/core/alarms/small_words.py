"""English words that carry no news: those of grammar, and those of courtesy."""

_GRAMMAR = """
    a about above after again all also always am an and another any anything are as at be because
    been before being both but by can can't cannot could couldn't did didn't do does doesn't doing
    don't down each else even ever every everything for from further get go going got had has have
    haven't having he her here here's him his how however i i'd i'll i'm i've if in into is isn't it
    it's its just let let's many may me might mine more most much must my myself no nor not now of
    off on once one only or other our ours out over own quite rather same shall she should so some
    something still such than that that's the their them then there there's these they this those
    though through to too until up upon us very was we we'll we're we've well were what whatever
    when whenever where which whichever while who why will with won't would yet you you'd you'll
    you're you've your yours yourself
"""
_COURTESY = """
    absolutely acknowledged agree agreed alright amazing anytime apologies apologise apologize
    appreciate appreciated appreciation assist assistance awesome best brilliant bye care certainly
    cheers course day dear definitely delighted enjoy exactly excellent fantastic farewell feel fine
    free generous glad good goodbye grateful gratitude great happy hello help helpful hesitate hi
    honestly hope indeed kind kindly kindness know likewise lovely luck nice noted ok okay
    outstanding perfect please pleased pleasure problem really regards sincerely soon sorry sounds
    superb sure take thank thanks thoughtful truly understood warm welcome wish wishes wishing
    wonderful worries yes
"""

SMALL_WORDS = frozenset((_GRAMMAR + _COURTESY).split())
