"""The torch.compile adapter: takes the place of Inductor's and AOTAutograd's cache folders.

Inductor's remote caches would not do. They are not told when a compile fails, so a lease taken
there would never end; and the folder, whose keys know nothing of the machine, comes before them.

Each module here is attached to one of torch's, as that is imported. None imports torch.
"""
