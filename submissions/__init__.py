"""The bundled algorithms, one folder each."""

# Results know each of these by its name and the REVISION in its folder. Any other folder here is a
# user's, and is known by its source.
BUNDLED = (
    *("adafactor", "adamw", "ademamix", "heavy_ball", "lamb", "lion", "muon"),
    *("nadamw", "nesterov", "sam", "schedule_free", "shampoo", "soap"),
)
