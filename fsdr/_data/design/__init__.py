"""What weights, groups, order and copies mean: which rows are independent evidence."""
