"""`runbrake demo`: the real proxy and a real agent loop, in front of a scripted model."""
