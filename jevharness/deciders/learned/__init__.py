"""The default decider: a small model learned from an agent's own episodes.

`reading`, `phrases` and `anchors` find the values in a message, and `lexicon` knows which become which argument.
`values` and `candidates` combine them into whole calls, and `decider` scores those. Only training needs scikit-learn.
"""
