! Relaxes a grid, through a recursive function, an internal procedure and a select case.
program heat
  implicit none
  real(8) :: grid(0:65, 0:65)
  integer :: step
  grid = 0
  do step = 1, 200
    call relax(grid, step)
  end do
  print '(es20.12, i8)', sum(grid), depth(int(grid(0, 1)) + 20)
contains
  subroutine relax(grid, step)
    real(8), intent(inout) :: grid(0:, 0:)
    integer, intent(in) :: step
    select case (mod(step, 6))
      case (0); grid(0, :) = 1
      case (1); grid(:, 0) = sin(real(step, 8))
      case (2); grid(65, :) = maxval(grid)
      case (3); grid = transpose(grid)
      case (4); grid(1:8, 1:8) = matmul(grid(1:8, 1:8), grid(9:16, 1:8))
    end select
    grid(1:64, 1:64) = (grid(0:63, 1:64) + grid(2:65, 1:64) + grid(1:64, 0:63) + grid(1:64, 2:65)) / 4
  end subroutine
  recursive integer function depth(n) result(calls)
    integer, intent(in) :: n
    calls = 1
    if (n > 1) calls = 1 + depth(n - 1) + depth(n - 2)
  end function
end program
