"""Reading passages without a model: terms, names, headings, languages, copies and tokens."""
