! Rank 2 leaves the loop on a NaN. gfortran puts MPI_Finalize on the first line of the program.
module solver
  use mpi
  implicit none
contains
  subroutine solve(rank, tolerance)
    integer, intent(in) :: rank
    real(8), intent(in) :: tolerance
    real(8) :: residual, total, field(4)
    integer :: iteration, ierr
    logical :: converged
    residual = 1; iteration = 0; field = 424242
    do ! at: loop
      call MPI_Allreduce(residual, total, 1, MPI_DOUBLE_PRECISION, & ! at: reduce
                         MPI_SUM, MPI_COMM_WORLD, ierr)
      residual = residual / 2
      iteration = iteration + 1
      if (rank == 2 .and. iteration == 7) residual = sqrt(-residual)
      converged = .not. residual > tolerance
      if (converged) exit
    end do
    print *, field
  end subroutine
end module

program converge
  use solver
  implicit none
  integer :: rank, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  print *, "ready"
  flush (6)
  if (rank > 99) then
    call MPI_Finalize(ierr)
    stop
  end if
  call solve(rank, 1d-8)
  call MPI_Finalize(ierr) ! at: finalize
end program
