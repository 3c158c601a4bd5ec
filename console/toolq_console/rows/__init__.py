"""The files of `toolq batch`: rows in, results out."""
