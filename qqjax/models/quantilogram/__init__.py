"""The cross-quantilogram of Han, Linton, Oka and Whang (2016)."""
