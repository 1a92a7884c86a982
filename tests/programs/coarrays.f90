! Image 2 waits for image 1 alone, while the others wait for all. `fixed` lets them agree.
program coarrays
  implicit none
  sync all
  print *, "ready"
  flush(6)
  do
    if (this_image() == 2 .and. command_argument_count() < 2) sync images (1)
    sync all
  end do
end program
