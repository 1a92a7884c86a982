"""What differs between CPUs: one package and one `Architecture` record for each."""
