"""Selection methods: a Pool goes in, a Selection comes out."""
