"""From a folder as people keep it to images and node indices."""
