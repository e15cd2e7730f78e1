#!/bin/bash

# Parameters
#SBATCH --array=0-389%32
#SBATCH --chdir=ROOT/launches/LAUNCH
#SBATCH --cpus-per-task=2
#SBATCH --gres=gpu:1
#SBATCH --job-name=grokfss-LAUNCH
#SBATCH --mem=16G
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --open-mode=append
#SBATCH --output=ROOT/launches/LAUNCH/%a.log
#SBATCH --partition=a100
#SBATCH --requeue
#SBATCH --signal=USR2@120
#SBATCH --time=120

# setup
echo "grokfss job on $(hostname)"
unset SLURM_JWT
export PYTHONPATH=ROOT/code/VERSION${PYTHONPATH:+:$PYTHONPATH}
export TORCHINDUCTOR_CACHE_DIR=/tmp/torchinductor_"$(id -un)"
export TRITON_CACHE_DIR="$TORCHINDUCTOR_CACHE_DIR/triton"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
trap : TERM

# command
export SUBMITIT_EXECUTOR=slurm
srun --unbuffered --export=ALL --cpus-per-task=2 PYTHON -u -m hpc.run.task ROOT/launches/LAUNCH

