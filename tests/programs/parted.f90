! Rank 2 takes another branch than the rest.
program parted
  use mpi
  implicit none
  integer :: rank, error, value = 1, total
  call mpi_init(error)
  call mpi_comm_rank(MPI_COMM_WORLD, rank, error)
  print *, "ready"
  flush(6)
  if (rank == 2) then
    call mpi_allreduce(value, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! at: odd
  else
    call mpi_barrier(MPI_COMM_WORLD, error)
  end if
  call mpi_finalize(error)
end program
