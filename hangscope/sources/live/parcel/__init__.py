"""The parcel: the collector with all that it needs, for a node that cannot run the install."""
