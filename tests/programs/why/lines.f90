! gfortran gives these barriers no line of their own. Each rank waits in another one.
program lines
  use mpi
  implicit none
  integer :: rank, error, groups(0:5), i
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do i = 0, 5
    call MPI_Comm_dup(MPI_COMM_WORLD, groups(i), error)
  end do
  groups(5) = MPI_COMM_SELF
  print *, "ready"
  flush(6)
  if (rank == 0) then
    call MPI_Barrier(groups(0), error)  ! at: 0
  else if (rank == 1) then
    call MPI_Barrier(groups(5), error)
    call MPI_Barrier(groups(1), error)  ! at: 1
  else if (rank == 2) then
    call inner()
  end if
  call MPI_Barrier(groups(5), error)
  call MPI_Barrier(groups(3), error)  ! at: 3
contains
  subroutine inner()
    call MPI_Barrier(groups(5), error)
    call MPI_Barrier(groups(2), error)  ! at: 2
    call MPI_Barrier(groups(4), error)
  end subroutine
end program
