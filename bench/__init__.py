"""`make bench` and `make soak`. All traffic is on loopback."""
