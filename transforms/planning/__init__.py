"""From the listing and the options to the plan of a build."""
