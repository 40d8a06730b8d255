# @package design.table
# Rows drawn from your own table: text, Excel, Parquet, NPY or PLINK .bed.
_target_: raysweep.model.designs.table.read_table
path: null
replace: false  # draw rows with replacement
columns: null  # the names to use; null selects all but the ids
drop: []
missing: refuse  # or mean
target: null  # the outcome column; null simulates the labels
target_path: null  # another file that holds the outcome
positive: null  # the target values of the class +1; null takes the greater of two
categorical: []  # columns to one-hot encode, besides text with few values
min_frequency: 0  # the least fraction of a column's rows that differ from its most common value
transpose: false  # true if the file has one variable per row
sheet: null  # of an .xlsx file; null selects the first
# For text files. null means automatic detection.
encoding: utf-8
header: null  # true or false
separator: null  # comma, semicolon, tab, space or pipe
decimal: null  # point or comma
skip: 0  # lines to ignore at the top
