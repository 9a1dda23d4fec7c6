# Curves go to metrics.csv in the output folder. Nothing leaves the machine.
name: csv
