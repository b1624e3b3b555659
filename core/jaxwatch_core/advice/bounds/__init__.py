"""Works out the floors and caps that a project should declare, and the diff that declares them."""
