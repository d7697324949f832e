"""Transfer learning: turns presets and earlier runs into a prior and into opening points.

preset_binding  finds which parameters of a space belong to which preset
earlier_runs    has the runs in `start_from`, and loads those that are stored
source_run      reads one earlier run, in its own direction and on its own scale
distillation    condenses all earlier runs into one `Source`, which a store can keep
opening         selects the points that are tried before there are results

The last two need scipy, so they are imported on first use.
"""
