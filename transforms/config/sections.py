"""The sections of `build --help`. An option that none of them lists comes first, among those that a newcomer needs."""

BUILD_SECTIONS = {
    "reading the input": "layout exclude label_pattern classes image_feature max_rejected max_pixels",
    "reading the table of --labels": (
        "path_column label_columns split_column label_separator label_values merge_rows present_column"
    ),
    "more than a class": "boxes masks mask_values columns target",
    "choosing classes and images": "limit class_map min_per_class max_per_class",
    "pixels": (
        "resize interpolation channels background pixel_range alpha color_profile transform "
        "encoding quality normalize stats_split"
    ),
    "splits and order": "folds split_map hide_labels group_column seed shard_size",
    "duplicates and flaws": "duplicates audit drop",
    "building again": "overwrite versioned keep_versions max_shrink recover",
    "other options": "billing_project config",
}
