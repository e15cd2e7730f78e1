#!/bin/bash
# The meter of a campaign's Slurm job. It runs the batch script, counts the device-hours that Slurm
# bills for it, and stops it when the campaign's budget runs out. spending.py explains the records.
#
# Usage: meter.sh SWEEP_FOLDER LAUNCH_FOLDER cores|gpus|either LAUNCH_KIND SCRIPT
#
# The task makes the file ${GROKFSS_METER}listening once it may have work to save. The meter makes
# ${GROKFSS_METER}stop to ask it to save and end. Bash has only integers, so times are in
# hundredths of a second. The constants are those of spending.py.
sweep=$1 unit=$3 kind=$4 script=$5
export GROKFSS_METER=$2/${SLURM_ARRAY_TASK_ID:-job}.
readings=500 shortest_interval=20 longest_interval=3000 time_to_stop=100 time_to_save=3000

read_clock() {
  read -r now _ </proc/uptime
  now=$((10#${now/./}))
}

# Set the variable $1 to the time that the JSON text $2 gives in hours under the key $3.
read_hours() {
  local LC_ALL=C pattern="\"$3\": ([0-9.e+-]+)" nanohours
  [[ $2 =~ $pattern ]] || return
  printf -v nanohours %.9f "${BASH_REMATCH[1]}"
  printf -v "$1" %d $((10#${nanohours/./} * 36 / 100000))
}

write_record() { # The arguments are the time to charge, and whether the record is final.
  printf '{"hours": %de-9, "is_final": %s, "stopped_at": %s}\n' \
    $(($1 * devices * 100000 / 36)) "$2" "$stopped_at" >"$draft" && mv -f "$draft" "$record"
}

# Succeed if the records add up to the budget, or if this budget has already stopped a job.
has_run_out() {
  local path text spent stopped total=$final_total
  for path in "$sweep"/spent/*.json; do
    [[ ${is_final[$path]} ]] && continue
    read -r text <"$path"
    read_hours spent "$text" hours && read_hours stopped "$text" stopped_at || continue
    ((total += spent, stopped > highest_stop && (highest_stop = stopped)))
    [[ $text == *true* ]] && is_final[$path]=yes && ((final_total += spent))
  done
  ((total >= budget || highest_stop >= budget))
}

# Write the record ahead of time, and check the budget, which the user may change at any moment.
beat() {
  local text interval
  read -r -n 200 text <"$sweep/campaign.json"
  read_hours budget "$text" budget && budget_text=${BASH_REMATCH[1]}
  ((interval = budget / readings))
  ((interval < shortest_interval && (interval = shortest_interval)))
  ((interval > longest_interval && (interval = longest_interval)))
  ((due = now + interval))
  write_record $((now - began + 2 * interval + time_to_stop)) false
  # A closing job trains nothing, and must write the report.
  if [[ $kind != report && ! $deadline ]] && has_run_out; then
    stopped_at=$budget_text deadline=$now
    echo "the campaign's budget is spent"
    touch "${GROKFSS_METER}stop"
    [[ -e ${GROKFSS_METER}listening ]] && ((deadline += time_to_save))
    # The array's waiting tasks would each be billed for starting.
    [[ $SLURM_ARRAY_JOB_ID ]] && scancel --quiet --state=PENDING "$SLURM_ARRAY_JOB_ID" &
  fi
}

read_clock
began=$now budget=0 budget_text=0 stopped_at=0 deadline= final_total=0 highest_stop=0 status=0
declare -A is_final
IFS=, read -r -a cards <<<"$SLURM_JOB_GPUS"
devices=${SLURM_GPUS_ON_NODE:-${#cards[@]}}
[[ $unit == cores || ($unit == either && $devices == 0) ]] && devices=${SLURM_CPUS_ON_NODE:-1}
name=$SLURM_JOB_ID-$began-$$
record=$sweep/spent/$name.json draft=$sweep/spent/.$name.tmp
[[ -d $sweep/spent ]] || mkdir "$sweep/spent"
rm -f "${GROKFSS_METER}stop" "${GROKFSS_METER}listening"

beat
if [[ ! $deadline ]]; then
  bash "$script" metered &
  child=$!
  trap 'kill -TERM $child 2>/dev/null' TERM
  while kill -0 $child 2>/dev/null; do
    if [[ $deadline ]] && ((now >= deadline)); then
      disown $child
      kill -KILL $child # Slurm ends whatever is left of the job.
      child=
      break
    fi
    sleep 0.1
    read_clock
    ((now >= due)) && beat
  done
  [[ $child ]] && { wait $child || status=$?; }
fi
wait
read_clock
write_record $((now - began)) true
exit $status
