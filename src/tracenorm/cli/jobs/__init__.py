"""Running a job: its folder and record, its place in a sweep, its share of the machine and its Trainer."""
