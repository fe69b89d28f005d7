"""The default decider: a small model learned from an agent's own episodes.

`reading` finds the values in a message, `lexicon` knows which of them become which argument, `values` and `candidates`
combine them into whole calls and describe each, and `decider` scores those. Only `training` needs scikit-learn.
"""
