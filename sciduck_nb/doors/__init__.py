"""The accessor and the magic: thin ways into a connection."""
