"""The built-in baselines. They register like any other plugin; the core never imports them."""
