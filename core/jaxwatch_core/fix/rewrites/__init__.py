"""Works out, from two releases themselves, how to rewrite code that works on one so that it works on both."""
