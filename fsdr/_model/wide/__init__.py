"""The index model on a table with too many columns to whiten.

The Newton steps run on a small working table: columns that were chosen by their scores, and ridge
fits that stand for all the others. Passes over X renew both as the fit improves.
"""
