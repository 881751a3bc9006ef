// Rank 0 is late for a barrier. MPI_Sendrecv has more arguments than there are registers.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char** words) {
    int rank, sum, other;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 5; turn++) MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 7, &other, 1, MPI_INT, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) usleep(300000);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d,%d,%d\n", rank, other, sum);
    return MPI_Finalize();
}
