"""AdaIN style transfer (Huang and Belongie, 2017). Only `config` can be imported without torch."""
