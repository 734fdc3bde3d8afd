"""Loading of labelled datasets as scored cases."""
