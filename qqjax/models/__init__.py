"""One file or folder for each model. `qqjax.registry` lists them."""
