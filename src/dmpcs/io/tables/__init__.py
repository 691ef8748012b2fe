"""Tables of numbers, as spreadsheets, oscilloscopes and data loggers export them.

`delimited_text` and `spreadsheets` split a file into rows of cells. `layout` locates the data
among them, `header` names its columns, and `values` converts it to an array.
"""
