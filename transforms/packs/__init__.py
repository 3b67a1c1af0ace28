"""A pack is a work file of converted images, from which shards are copied. These modules write and read packs."""
