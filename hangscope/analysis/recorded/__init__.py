"""What follows from the histories that `hangscope run --record` keeps in each rank."""
