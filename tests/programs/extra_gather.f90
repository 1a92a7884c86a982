! Rank 0 goes round the loop once more than the others.
module eigensolver
  use mpi
  implicit none
contains
  subroutine iterate(rank)
    integer :: rank, step, value, all(1024), error
    value = 1
    do step = 1, merge(4, 3, rank == 0)
      call mpi_gather(value, 1, MPI_INTEGER, all, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error) ! at: gather
      call mpi_bcast(value, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
      if (step == 3) print *, "ready"
      flush(6)
    end do
  end subroutine
end module

program solver
  use eigensolver
  implicit none
  integer :: rank, error
  call mpi_init(error)
  call mpi_comm_rank(MPI_COMM_WORLD, rank, error)
  call iterate(rank)
  call mpi_finalize(error)
end program
