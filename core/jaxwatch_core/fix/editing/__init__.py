"""Makes edits in the text of one file. Only a worker imports it, since LibCST is slow to load.

LibCST says what each name stands for and where it is. Each change is then a *splice*: new text for one range of the old
text. No code is printed from the tree, so all that lies outside the splices stays byte for byte.

`files.edit_file` is the way in.
"""
